// Knows which addresses of each process are code, at the moment that the filter has reached.
//
// It reads the side band beside the agent's tracker, and never makes the tracker wait. A process
// whose start it has not seen is read from /proc, as is every process after a gap in the side band.
// If memory runs out it knows too little code, so that stacks are cut; it never knows too much.
#pragma once
#include <stddef.h>

#include "low_code.h"
#include "perf_ring.h"

#define PAGE_BITS 12
#define PROCESS_BUCKETS 1024
#define REMEMBERED_PAGES 2048

struct range {
    uint64_t start, end;
};

struct process {
    struct process *next;
    uint32_t pid;
    int is_known;          // Whether its ranges are complete. If not, /proc is read.
    int was_missing;       // At the last sweep.
    uint64_t version;      // Changes with its ranges, and is no other process's.
    uint64_t image;        // Changes with its program, and is shared with its forks.
    struct range *ranges;  // Sorted, and apart from one another.
    size_t count, room;
    uint64_t uses;           // Since it got its program.
    uint64_t initial_stack;  // The stack pointer with which /proc says that it started, or 0.
};

// A fork, an exec, an exit or a mapping of code.
struct change {
    uint64_t time;
    uint32_t type, pid, parent_pid, tid;
    struct range range;
};

struct code_map {
    struct ring *rings;
    size_t ring_count;
    uint64_t gaps;  // Grows whenever records of the side band may have been missed.
    struct change *changes;  // Read, but not yet applied. They are in order of time.
    size_t first_change, change_count, change_room;
    struct process *buckets[PROCESS_BUCKETS];
    size_t process_count, sweep_at;
    uint64_t last_version;
    struct known_page {
        uint64_t page, version : 63, is_code : 1;
    } pages[REMEMBERED_PAGES];
    struct low_pages low_pages;
};

// Queues the changes that are new in the side band.
void read_changes(struct code_map *map);
// Returns the time of the oldest or the newest queued change: UINT64_MAX and 0 if there is none.
uint64_t oldest_change_time(const struct code_map *map);
uint64_t newest_change_time(const struct code_map *map);
void apply_oldest_change(struct code_map *map);

// Returns a process as it is now, for `is_code`. It is valid until the map is next used otherwise.
const struct process *process_of(struct code_map *map, uint32_t pid);
void free_code_map(struct code_map *map);

int has_address(const struct process *process, uint64_t address);

// This runs for each word of a stack, so it is inlined.
static inline int is_code(struct code_map *map, const struct process *process, uint64_t address) {
    uint64_t page = address >> PAGE_BITS;
    struct known_page *known = &map->pages[page % REMEMBERED_PAGES];
    if (known->page != page || known->version != process->version)
        *known = (struct known_page){page, process->version, has_address(process, address)};
    return known->is_code;
}

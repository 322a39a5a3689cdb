#include "code_map.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

// Linux may be writing this much beyond a ring's head: a few records, each with a whole path.
#define UNPUBLISHED_BYTES (12 << 10)
#define LEAST_SWEPT_PROCESSES 128
#define USES_WORTH_A_LOOK 64  // Reading the initial stack pointer saves too little for fewer.
#define FIELDS_FROM_NAME_TO_STACK 26

// Returns the number of the first range that ends at or after the address.
static size_t first_reaching(const struct process *process, uint64_t address) {
    size_t low = 0, high = process->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (process->ranges[middle].end < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

int has_address(const struct process *process, uint64_t address) {
    size_t at = first_reaching(process, address);
    return at < process->count && process->ranges[at].start <= address &&
           address < process->ranges[at].end;
}

static int make_room(struct process *process, size_t count) {
    if (count <= process->room) return 1;
    struct range *moved = realloc(process->ranges, (count + count / 2) * sizeof *moved);
    if (moved) process->ranges = moved, process->room = count + count / 2;
    return moved != NULL;
}

// Linux reports no unmapping, so a range stays until the process executes another program.
static void add_range(struct code_map *map, struct process *process, struct range range) {
    if (range.start >= range.end || range.end >> 63) return;  // The vsyscall page is Linux's.
    if (!make_room(process, process->count + 1)) return;
    struct range *ranges = process->ranges;
    size_t first = first_reaching(process, range.start), end = first;
    for (; end < process->count && ranges[end].start <= range.end; end++) {
        if (ranges[end].start < range.start) range.start = ranges[end].start;
        if (ranges[end].end > range.end) range.end = ranges[end].end;
    }
    memmove(ranges + first + 1, ranges + end, (process->count - end) * sizeof *ranges);
    ranges[first] = range;
    process->count += first + 1 - end;
    process->version = ++map->last_version;
}

static void read_proc(struct code_map *map, struct process *process) {
    char path[32], rights[5];
    struct range range;
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/maps", process->pid);
    FILE *file = fopen(path, "re");
    if (!file) return;
    while (fscanf(file, "%" SCNx64 "-%" SCNx64 " %4s%*[^\n]", &range.start, &range.end, rights) == 3)
        if (rights[2] == 'x') add_range(map, process, range);
    fclose(file);
}

static uint64_t read_initial_stack(uint32_t pid) {
    char text[1024];
    snprintf(text, sizeof text, "/proc/%" PRIu32 "/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file) return 0;
    text[fread(text, 1, sizeof text - 1, file)] = 0;
    fclose(file);
    const char *at = strrchr(text, ')');
    for (int i = 0; at && i < FIELDS_FROM_NAME_TO_STACK; i++) at = strchr(at + 1, ' ');
    return at ? strtoull(at, NULL, 10) : 0;
}

static void free_process(struct process *process) {
    free(process->ranges);
    free(process);
}

// Forgets the processes that were gone at the last sweep too. One that has only just ended may
// still have samples in the rings.
static void sweep(struct code_map *map) {
    size_t present = 0;
    for (size_t bucket = 0; bucket < PROCESS_BUCKETS; bucket++) {
        for (struct process **link = &map->buckets[bucket], *process; (process = *link);) {
            int is_missing = process->pid && kill(process->pid, 0) && errno == ESRCH;
            if (is_missing && process->was_missing) {
                *link = process->next;
                free_process(process);
                map->process_count--;
            } else {
                process->was_missing = is_missing;
                present += !is_missing;
                link = &process->next;
            }
        }
    }
    map->sweep_at = map->process_count + present + LEAST_SWEPT_PROCESSES;
}

// Returns the process's entry, and adds one if there is none. Returns NULL if memory ran out.
static struct process *entry_of(struct code_map *map, uint32_t pid) {
    struct process **bucket = &map->buckets[pid % PROCESS_BUCKETS], *process = *bucket;
    while (process && process->pid != pid) process = process->next;
    if (!process && (process = calloc(1, sizeof *process))) {
        *process = (struct process){.next = *bucket, .pid = pid, .version = ++map->last_version};
        process->image = process->version;
        *bucket = process;
        map->process_count++;
    }
    return process;
}

const struct process *process_of(struct code_map *map, uint32_t pid) {
    static const struct process without_code;
    struct process *process = entry_of(map, pid);
    if (!process) return &without_code;
    if (!process->is_known) read_proc(map, process);
    process->is_known = 1;
    if (++process->uses == USES_WORTH_A_LOOK) process->initial_stack = read_initial_stack(pid);
    return process;
}

static void distrust_all(struct code_map *map) {
    map->gaps++;
    for (size_t bucket = 0; bucket < PROCESS_BUCKETS; bucket++)
        for (struct process *process = map->buckets[bucket]; process; process = process->next)
            process->is_known = 0;
}

static void start_afresh(struct code_map *map, struct process *process) {
    process->count = process->uses = process->initial_stack = 0;
    process->is_known = 1, process->was_missing = 0;
    process->image = process->version = ++map->last_version;
}

void apply_oldest_change(struct code_map *map) {
    struct change change = map->changes[map->first_change++];
    int is_new_thread = change.type == PERF_RECORD_FORK && change.pid == change.parent_pid;
    if (is_new_thread || change.type == PERF_RECORD_EXIT) return;
    struct process *process = entry_of(map, change.pid);
    if (!process) return;
    if (change.type == PERF_RECORD_MMAP2) {
        add_range(map, process, change.range);
        return;
    }
    start_afresh(map, process);
    if (change.type == PERF_RECORD_FORK) {
        const struct process *parent = process_of(map, change.parent_pid);
        process->image = parent->image;
        if (parent->count && make_room(process, parent->count)) {
            memcpy(process->ranges, parent->ranges, parent->count * sizeof *parent->ranges);
            process->count = parent->count;
        }
    }
}

// Fills `change`, and returns whether the record is one.
static int parse_change(struct words record, struct change *change) {
    struct perf_event_header header = header_of(record);
    *change = (struct change){
        .time = word(record, header.size / 8 - 1),
        .type = header.type,
        .pid = word(record, 1),
        .parent_pid = word(record, 1) >> 32,
        .tid = word(record, 2),
        .range = {word(record, 2), word(record, 2) + word(record, 3)},
    };
    if (header.type == PERF_RECORD_FORK || header.type == PERF_RECORD_EXIT) return 1;
    if (header.type == PERF_RECORD_COMM) return header.misc & PERF_RECORD_MISC_COMM_EXEC;
    return header.type == PERF_RECORD_MMAP2 && !(header.misc & PERF_RECORD_MISC_MMAP_DATA);
}

static void queue(struct code_map *map, struct change change) {
    if (map->change_count == map->change_room) {
        size_t room = 2 * map->change_room + 64;
        struct change *moved = realloc(map->changes, room * sizeof *moved);
        if (!moved) return distrust_all(map);
        map->changes = moved, map->change_room = room;
    }
    size_t at = map->change_count++;
    for (; at > map->first_change && map->changes[at - 1].time > change.time; at--)
        map->changes[at] = map->changes[at - 1];
    map->changes[at] = change;
}

// Returns whether Linux cannot yet have written over the record that was just read.
static int was_intact(const struct ring *ring) {
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE) <= ring->position ||
           head_of(ring) + UNPUBLISHED_BYTES <= ring->position + ring->size;
}

void read_changes(struct code_map *map) {
    if (map->first_change == map->change_count) map->first_change = map->change_count = 0;
    if (!map->change_count && map->process_count > map->sweep_at) sweep(map);
    for (struct ring *ring = map->rings; ring < map->rings + map->ring_count; ring++) {
        uint64_t tail = __atomic_load_n(&ring->page->data_tail, __ATOMIC_ACQUIRE), head = head_of(ring);
        // Linux reports a loss only with the ring's next record, which may never come.
        if (head + UNPUBLISHED_BYTES > ring->seen_tail + ring->size) map->gaps++;
        ring->seen_tail = tail;
        while (ring->position < head) {
            struct perf_event_header header = header_of(next_record(ring));
            struct change change;
            int is_change = parse_change(next_record(ring), &change);
            if (!was_intact(ring)) {
                distrust_all(map);
                ring->position = head_of(ring);
                break;
            }
            if (header.type == PERF_RECORD_LOST) distrust_all(map);
            if (is_change) queue(map, change);
            ring->position += header.size;
        }
    }
}

uint64_t oldest_change_time(const struct code_map *map) {
    return map->first_change < map->change_count ? map->changes[map->first_change].time : UINT64_MAX;
}

uint64_t newest_change_time(const struct code_map *map) {
    return map->first_change < map->change_count ? map->changes[map->change_count - 1].time : 0;
}

void free_code_map(struct code_map *map) {
    for (size_t bucket = 0; bucket < PROCESS_BUCKETS; bucket++) {
        for (struct process *process = map->buckets[bucket], *next; process; process = next) {
            next = process->next;
            free_process(process);
        }
    }
    free(map->changes);
    free(map->rings);
}

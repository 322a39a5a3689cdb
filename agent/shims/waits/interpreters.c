#include "interpreters.h"

#include <stdio.h>
#include <stdlib.h>

#include "clock.h"
#include "memory.h"

#define MOST_THREADS 16384
#define LISTING_COST_RATIO 100  // Listing a process's threads may take one part in so many of the time.

struct interpreter *interpreter_of(struct interpreters *all, uint32_t pid) {
    struct interpreter *process = all->first;
    while (process && process->pid != pid) process = process->next;
    return process;
}

void forget_interpreter(struct interpreters *all, uint32_t pid) {
    struct interpreter **link = &all->first, *process;
    while (*link && (*link)->pid != pid) link = &(*link)->next;
    if (!(process = *link)) return;
    *link = process->next;
    free(process->walker), free(process->threads), free(process);
}

static void start_reading(struct interpreters *all, uint32_t tid) {
    all->tid = tid;
    memset(all->cached, 0, sizeof all->cached);
}

static int read_cached(void *context, void *to, uint64_t address, size_t size) {
    struct interpreters *all = context;
    uint64_t number = address / BLOCK_BYTES, slot = number % CACHED_BLOCKS;
    if (!number || size > BLOCK_BYTES - address % BLOCK_BYTES)
        return read_memory(all->tid, address, to, size) == (ssize_t)size;
    if (all->cached[slot] != number) {
        all->cached[slot] = 0;
        if (read_memory(all->tid, number * BLOCK_BYTES, all->blocks[slot], BLOCK_BYTES) != BLOCK_BYTES)
            return 0;
        all->cached[slot] = number;
    }
    memcpy(to, all->blocks[slot] + address % BLOCK_BYTES, size);
    return 1;
}

static int describe(void *context, const void *description, size_t size) {
    struct interpreters *all = context;
    if (size > DESCRIPTION_BYTES - all->described_bytes) return 0;
    memcpy(all->descriptions + all->described_bytes, description, size);
    all->described_bytes += size;
    return 1;
}

// Returns whether the process has a walker. One cannot be opened before Python has started.
static int has_walker(struct interpreters *all, struct interpreter *process) {
    if (process->walker) return 1;
    if (!process->threads) process->threads = malloc(MOST_THREADS * sizeof *process->threads);
    struct python_walker *walker = calloc(1, sizeof *walker);
    if (walker && process->threads && python_open(walker, &process->symbols, read_cached, describe, all))
        process->walker = walker;
    else
        free(walker);
    return process->walker != NULL;
}

// Returns the number that a thread has in its own pid namespace.
static uint32_t tid_in_namespace(uint32_t tid) {
    char path[48], line[256];
    snprintf(path, sizeof path, "/proc/%u/status", tid);
    FILE *status = fopen(path, "re");
    if (!status) return 0;
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, "NSpid:\t", 7)) tid = strtoul(strrchr(line, '\t'), NULL, 10);
    fclose(status);
    return tid;
}

int find_thread_state(struct interpreters *all, struct interpreter *process, uint32_t tid,
                      uint64_t since_ns, uint64_t *state) {
    *state = 0;
    start_reading(all, tid);
    if (!has_walker(all, process)) return 1;
    uint32_t known_as = process->has_own_tids ? tid_in_namespace(tid) : tid;
    for (;;) {
        // The newest state comes first. One that has ended, or is not the thread's, has no frames.
        for (size_t i = 0; i < process->thread_count && !*state; i++)
            if (process->threads[i].tid == known_as &&
                python_tid_of(process->walker, process->threads[i].state) == known_as &&
                python_walk(process->walker, process->threads[i].state, all->frames, NULL, 1))
                *state = process->threads[i].state;
        if (*state || process->listed_ns > since_ns) return 1;
        uint64_t start_ns = now_ns(), used_ns = time_on(CLOCK_THREAD_CPUTIME_ID);
        if (start_ns < process->next_listing_ns) return 0;
        process->thread_count = python_threads(process->walker, process->threads, MOST_THREADS);
        process->listed_ns = start_ns > since_ns ? start_ns : since_ns + 1;
        process->next_listing_ns =
            start_ns + LISTING_COST_RATIO * (time_on(CLOCK_THREAD_CPUTIME_ID) - used_ns);
    }
}

size_t read_frames(struct interpreters *all, struct interpreter *process, uint32_t tid, uint64_t state) {
    start_reading(all, tid);
    return python_walk(process->walker, state, all->frames, NULL, PYTHON_MAX_FRAMES);
}

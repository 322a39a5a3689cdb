// Keeps the list of threads that are due to be read, by following their context switches.
//
// A thread is listed from its latest switch until it has been read, so one that sleeps on costs
// nothing more.
#pragma once
#include <stddef.h>

#include "ring/perf_ring.h"

enum state { STATE_UNKNOWN, STATE_BLOCKED, STATE_RUNNABLE, STATE_DONE };

struct due_thread {
    uint64_t since_ns;
    uint32_t pid, tid;
    enum state state;
};

struct due {
    struct ring *rings;  // Of context switches. Another reader empties them; this one only looks.
    size_t ring_count;
    struct due_thread *threads;
    size_t count, capacity;
    int has_missed;  // Some switches were overwritten or lost, or memory ran out.
};

void add_due(struct due *due, struct due_thread thread);

// Reads the new switches, and leaves the latest entry of each thread, unless that is done.
void update_due(struct due *due);

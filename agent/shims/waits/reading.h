// Reads one thread, and makes the record of it.
#pragma once
#include "blocked.h"
#include "due.h"
#include "interpreters.h"
#include "ring/filter.h"

#define LARGEST_RECORD (64 << 10)

struct reading {
    struct filter *filter;
    struct interpreters python;
    uint64_t stack[MOST_COPIED_WORDS];
    size_t record_bytes;  // 0 if the latest read gave no record.
    uint64_t record[LARGEST_RECORD / 8];
};

// Reads a thread, and marks it as done unless it is to be read again. `process` is NULL if it has
// no CPython. Returns whether Linux allowed the read.
int read_thread(struct reading *reading, struct due_thread *due, struct interpreter *process);

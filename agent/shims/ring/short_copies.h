// Tells the agent where Linux's copies of a thread's stack keep ending early. That is either the
// stack's end, or a page that the thread has never touched. agent/sources/stack_holes.py mends those.
#pragma once
#include <stdint.h>

#define COUNTED_ENDS 1024

struct short_copy {
    uint32_t tid, count;
    uint64_t end;  // The first address that is missing.
};

struct short_copies {
    int pipe;  // It takes each report as a `struct short_copy`, and never blocks.
    struct short_copy counted[COUNTED_ENDS];
};

// Counts a copy that ended early. The 4th, 16th, 64th and so on with the same end are reported.
void count_short_copy(struct short_copies *copies, uint32_t tid, uint64_t end);

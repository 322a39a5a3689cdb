// The filter: a thread that empties sample rings, and keeps only what unwinding needs of each
// sample. agent/perf/filter.py drives it. Every function may be called from any thread.
#pragma once
#include "keep.h"

#define EXPORT __attribute__((visibility("default")))

struct filter;

// How other code adds samples to a filter, and changes those that pass through it.
struct filter_hooks {
    void *context;
    void *page;  // Of a ring like Linux's. In each round it is emptied after the others.
    void (*fill_ring)(void *context);
    // Is given each sample as it was in its ring, and as it has been written from `start` to `end`.
    // It returns the new end, which is `start` to drop the sample.
    uint64_t *(*amend)(void *context, struct words record, uint64_t *start, uint64_t *end);
};

// Writes the sparse stack of a thread of the process `pid`, and returns its size in bytes.
//
// `registers` has a value for each bit of the mask, and `stack` was copied from the address in
// SP_REGISTER. `out` needs LARGEST_SPARSE_STACK bytes. All three are aligned to 8 bytes.
EXPORT size_t cardprof_keep_stack(struct filter *filter, uint32_t pid, uint64_t register_mask,
                                  const uint64_t *registers, const uint8_t *stack, size_t size,
                                  uint8_t *out);

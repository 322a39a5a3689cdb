// The filter: a thread that empties sample rings, and keeps only what unwinding needs of each
// sample. agent/perf/filter.py drives it. Every function may be called from any thread.
#pragma once
#include "keep.h"

#define EXPORT __attribute__((visibility("default")))

struct filter;

// Writes the sparse stack of a thread of the process `pid`, and returns its size in bytes.
//
// `registers` has a value for each bit of the mask, and `stack` was copied from the address in
// SP_REGISTER. `out` needs LARGEST_SPARSE_STACK bytes. All three are aligned to 8 bytes.
EXPORT size_t cardprof_keep_stack(struct filter *filter, uint32_t pid, uint64_t register_mask,
                                  const uint64_t *registers, const uint8_t *stack, size_t size,
                                  uint8_t *out);

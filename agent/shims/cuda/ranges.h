// Reads one set of metrics for each kernel that a context launches, with CUPTI's range profiler.
//
// A *set* is as many metrics as the hardware reads in one run of a kernel. The caller has one
// window at a time, and calls from one thread at a time.
#pragma once
#include <stddef.h>
#include <stdint.h>

#define MOST_SETS 32
#define MOST_RANGES 64  // Between two readings. Room for each takes a millisecond to make.

// Takes the session's sets, and returns how many there are: 0 unless it measures kernels.
unsigned ranges_attach(void);
// From now on, each launch runs alone and is measured. Statuses are CUPTI's.
uint32_t ranges_begin(void *context, uint32_t device, unsigned set);
// Stops, and logs the values of the launches since then under their calls' numbers, unless those
// are 0. One of the two below must follow.
uint32_t ranges_read(const uint32_t *correlations, size_t count);
uint32_t ranges_resume(void);
void ranges_end(void);

// The clock of samples, as common/sample_clock.py has it.
#pragma once
#include <stdint.h>
#include <time.h>

extern int64_t clock_shift_ns;  // Of the agent's time namespace.

static inline uint64_t time_on(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static inline uint64_t now_ns(void) { return time_on(CLOCK_MONOTONIC) - clock_shift_ns; }

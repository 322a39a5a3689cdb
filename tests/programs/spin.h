// Work whose split is known beforehand. It goes by the thread's CPU time, so that neither a busy
// machine nor a slow one changes it.
#pragma once
#include <time.h>

static inline __attribute__((always_inline)) double cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// Repeats a short statement. A hypervisor's pause passes for CPU time, but has no samples, so a
// round of over 20 ms counts as one.
#define FOR_MS(ms)                                                   \
    for (double left = (ms), before = cpu_ms(), round_ms; left > 0;  \
         before += round_ms = cpu_ms() - before, left -= round_ms > 20 ? 1 : round_ms)

// A macro, so that the time is spent in the function, and on the line, that uses it.
#define SPIN(ms) FOR_MS(ms) for (volatile int turn = 0; turn < 100000; turn++)

#define APART __attribute__((noinline, noclone))

// A library that times a call which takes a stack, and hardly does anything else.
#include <execinfo.h>

#include "opencl_host.h"
#include "stopwatch.h"

enum { CALLS = 4000 };

static cl_command_queue queue;
static long times[CALLS];

// Returns the median nanoseconds of clFinish on an empty queue, or of glibc's backtrace.
// Before each, it writes this many bytes, as a framework's own work would between two launches.
long median_ns(int of_backtrace, size_t written_bytes) {
    if (!queue) open_device(), queue = new_queue(0);
    volatile char *memory = malloc(written_bytes + 1);
    void *frames[1024];
    for (int i = 0; i < CALLS; i++) {
        for (size_t at = 0; at < written_bytes; at += 64) memory[at] = i;
        long start_ns = now_ns();
        if (of_backtrace)
            backtrace(frames, 1024);
        else
            CHECK(clFinish(queue));
        times[i] = now_ns() - start_ns;
    }
    free((char *)memory);
    qsort(times, CALLS, sizeof *times, compare);
    return times[CALLS / 2];
}

int native_frames(void) { return backtrace((void *[1024]){0}, 1024); }

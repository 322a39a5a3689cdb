// CUPTI's functions, and the records that say what went wrong with them.
#pragma once
#include "cupti_abi.h"
#include "log/trace_names.h"

#define DECLARE(name, ...) uint32_t (*name)(__VA_ARGS__);
extern struct cupti {
    NV_FUNCTIONS(DECLARE)
    DECLARE(Subscribe_v2, void **, nv_callback *, void *, void *)  // NULL before CUDA 13.
} cupti;
#undef DECLARE

// The driver and CUPTI. Their calls are never redirected, because a replacement may wait for them.
#define DRIVER_LIBRARIES ((const char *const[]){"/libcuda.so", "/libcupti.", NULL})

// The types of EVENT_PROBLEM. vendors/nvidia/trace.py turns them into notes.
enum problem_type {
    PROBLEM_NO_CUPTI,  // detail: the driver's version, if it is known.
    PROBLEM_VERSION,  // detail: the version.
    PROBLEM_TRACING,
    PROBLEM_SAMPLING,
    PROBLEM_OTHER_CLIENT,  // CUPTI has refused another client, because it serves this one.
    PROBLEM_DROPPED,  // detail: how many records CUPTI had no room for.
    PROBLEM_TAKEN,    // Another context is being sampled on the device.
    PROBLEM_START,    // detail: the status with which CUPTI refused to give its version.
    PROBLEM_TOO_NEW,  // detail: the driver's version.
    PROBLEM_TRACED_BEFORE,  // So its samples may lack addresses. See samples.h.
    // Of measuring kernels.
    PROBLEM_MEASURING,   // detail: the status with which the counters did not start.
    PROBLEM_NEVER_IDLE,  // Measuring was given up, because the device's work did not end.
    PROBLEM_UNREAD,      // detail: the status with which a window's values were lost.
    PROBLEM_UNMATCHED,   // detail: the launches of a window that had another number of ranges.
};

// These return a function of CUPTI or of the CUDA driver, or NULL.
void *cupti_function(const char *name);
void *driver_function(const char *name);
// The driver loads the shim while it starts, and the shim's own thread is started last.
static inline int has_driver_started(void) { return trace_control->has_follower; }

// Starts a detached thread that takes none of the program's signals, and returns whether it could.
int start_thread(void *(*run)(void *), void *argument);

// Fills in `cupti`, and returns whether it could. If not, the log says why.
int library_load(void);

void report_problem(enum problem_type type, uint32_t status, const char *more);

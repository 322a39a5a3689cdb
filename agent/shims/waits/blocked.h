// Finds out where a thread is blocked, and on what, from /proc/PID/task/TID/syscall.
#pragma once
#include "record.h"

#define NO_TIMEOUT INT64_MAX

enum finding { FOUND_BLOCKED, FOUND_RUNNING, FOUND_GONE, FOUND_REFUSED };

struct blocked {
    uint32_t pid, tid;
    long call;  // The system call's number, or -1 in a page fault.
    uint64_t arguments[6], stack_pointer, counter;
    enum cause cause;
    int64_t timeout_ns;  // From now. It is negative if the wait has just timed out.
};

// Fills in the call and the two registers. The pid and the tid must be set.
enum finding find_call(struct blocked *thread);

// Fills in the cause and the timeout. The thread has been blocked for `waited_ns`.
void find_cause(struct blocked *thread, int64_t waited_ns);

#include "blocked.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "memory.h"

#define MOST_POLLED 4          // The descriptors of a poll that are looked at.
#define LONGEST_TIMEOUT_S (1 << 20)
#define TIMER_LEAD_NS 100000  // A timeout starts to run a little before its thread blocks.

enum finding find_call(struct blocked *thread) {
    char path[64], text[256], *at;
    snprintf(path, sizeof path, "/proc/%u/task/%u/syscall", thread->pid, thread->tid);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = file < 0 ? -1 : read(file, text, sizeof text - 1);
    int error = errno;
    if (file >= 0) close(file);
    if (size < 0) return error == EACCES || error == EPERM ? FOUND_REFUSED : FOUND_GONE;
    text[size] = 0;
    thread->call = strtol(text, &at, 10);
    if (at == text) return FOUND_RUNNING;
    for (int i = 0; i < 6; i++) thread->arguments[i] = thread->call < 0 ? 0 : strtoull(at, &at, 16);
    thread->stack_pointer = strtoull(at, &at, 16);
    thread->counter = strtoull(at, &at, 16);
    return thread->stack_pointer ? FOUND_BLOCKED : FOUND_GONE;  // A zombie has no registers.
}

// Returns whether the descriptor is a pipe or a Unix socket, whose other end is on this card.
static int is_pipe(const struct blocked *thread, int descriptor) {
    char path[64], protocol[32];
    snprintf(path, sizeof path, "/proc/%u/fd/%d", thread->tid, descriptor);
    // The link is read first, because asking a remote file for an attribute could block.
    ssize_t size = readlink(path, protocol, sizeof protocol);
    if (size >= 5 && !memcmp(protocol, "pipe:", 5)) return 1;
    if (size < 7 || memcmp(protocol, "socket:", 7)) return 0;
    size = getxattr(path, "system.sockprotoname", protocol, sizeof protocol);
    return size >= 4 && !memcmp(protocol, "UNIX", 4);
}

static int polls_only_pipes(const struct blocked *thread) {
    struct pollfd polled[MOST_POLLED];
    size_t count = thread->arguments[1] < MOST_POLLED ? thread->arguments[1] : MOST_POLLED;
    ssize_t size = count * sizeof *polled;
    if (!count || read_memory(thread->tid, thread->arguments[0], polled, size) != size) return 0;
    for (size_t i = 0; i < count; i++)
        if (!is_pipe(thread, polled[i].fd)) return 0;
    return 1;
}

// Sets the timeout from a timespec in the thread's memory, of which `passed` has gone by.
static void read_timeout(struct blocked *thread, uint64_t address, struct timespec passed) {
    struct timespec time;
    if (!address || read_memory(thread->tid, address, &time, sizeof time) != sizeof time) return;
    if (time.tv_sec < 0 || time.tv_sec - passed.tv_sec > LONGEST_TIMEOUT_S) return;
    if (time.tv_nsec < 0 || time.tv_nsec >= 1000000000) return;
    thread->timeout_ns = (time.tv_sec - passed.tv_sec) * 1000000000 + time.tv_nsec - passed.tv_nsec;
}

static void find_futex(struct blocked *thread, struct timespec waited) {
    int operation = thread->arguments[1], command = operation & FUTEX_CMD_MASK;
    thread->cause = operation & FUTEX_PRIVATE_FLAG ? CAUSE_LOCK : CAUSE_SHARED_LOCK;
    if (command != FUTEX_WAIT) {  // The others have a time of day, or of the monotonic clock.
        int is_time_of_day = operation & FUTEX_CLOCK_REALTIME || command == FUTEX_LOCK_PI;
        clock_gettime(is_time_of_day ? CLOCK_REALTIME : CLOCK_MONOTONIC, &waited);
    }
    read_timeout(thread, thread->arguments[3], waited);
}

void find_cause(struct blocked *thread, int64_t waited_ns) {
    waited_ns += TIMER_LEAD_NS;
    struct timespec waited = {waited_ns / 1000000000, waited_ns % 1000000000};
    thread->cause = CAUSE_OTHER, thread->timeout_ns = NO_TIMEOUT;
    switch (thread->call) {
    case SYS_futex:
        find_futex(thread, waited);
        break;
    case SYS_wait4:
    case SYS_waitid:
        thread->cause = CAUSE_CHILD;
        break;
    case SYS_read:
    case SYS_readv:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_write:
    case SYS_writev:
    case SYS_sendto:
    case SYS_sendmsg:
        if (is_pipe(thread, thread->arguments[0])) thread->cause = CAUSE_PIPE;
        break;
    case SYS_ppoll:
        if (polls_only_pipes(thread)) thread->cause = CAUSE_PIPE;
        read_timeout(thread, thread->arguments[2], waited);
        break;
#ifdef SYS_poll
    case SYS_poll:
        if (polls_only_pipes(thread)) thread->cause = CAUSE_PIPE;
        if ((int)thread->arguments[2] >= 0)
            thread->timeout_ns = (int)thread->arguments[2] * (int64_t)1000000 - waited_ns;
        break;
#endif
    }
}

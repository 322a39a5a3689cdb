// Memory that a shim shares with the agent: a memfd, which the agent gets in one of two ways.
//
// The process maps it as code, so that the side band shows it and the agent can open it through
// /proc. That needs no path or socket, which a container could hide, but it needs the process to be
// alive. So the descriptor is also posted to the agent's socket, where it outlasts the process.
#pragma once
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define EXPORT __attribute__((visibility("default")))
#define SELDOM __attribute__((cold, noinline))

// Names the abstract socket of the session that launched the program. See agent/tracing/mailbox.py.
#define SESSION_VARIABLE "CARDPROF_SESSION"

// Returns the largest of `size`, its half and so on that the process may give a file with this
// header, or 0 if even `least` is too much.
size_t shared_file_room(size_t header_size, size_t size, size_t least);

// Returns new shared memory that starts with `header`, or NULL. Children do not inherit it.
void *shared_file_create(const char *name, size_t size, const void *header, size_t header_size);

// Does the same, but leaves no descriptor in the program. An agent without privileges then gets the
// file only through the socket of this session.
void *shared_file_post(const char *session, const char *name, size_t size, const void *header,
                       size_t header_size);

// How far a time namespace puts this process's clock ahead. See common/sample_clock.py.
extern int64_t clock_shift_ns __attribute__((visibility("hidden")));

static inline uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec - clock_shift_ns;
}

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

// What the process keeps of a file. The program may close the descriptor, and use its number again.
struct shared_file {
    int descriptor;
    uint64_t device, inode;  // The inode is 0 if there is no file.
    void *beacon;            // The page that is mapped as code.
};

// Writes a new file's header, before the agent can see it.
typedef void file_filler(void *memory);

// Returns new shared memory, or NULL. Children do not inherit it.
void *shared_file_create(struct shared_file *file, const char *name, size_t size, file_filler *fill);

// Does the same, but leaves no descriptor in the program. An agent without privileges then gets the
// file only through the socket of this session.
void *shared_file_post(const char *session, const char *name, size_t size, file_filler *fill);

// Closes the descriptor that a forked child has inherited, which would keep the parent's memory.
void shared_file_forget(struct shared_file *file);

// Returns whether an agent holds its lock on the file.
enum lock_state { LOCK_FREE, LOCK_HELD, LOCK_UNKNOWN };
enum lock_state shared_file_lock_state(const struct shared_file *file);

// Shows the file in the side band again, which wakes the agent at once.
void shared_file_wake_agent(const struct shared_file *file);

// How far a time namespace puts this process's clock ahead. See common/sample_clock.py.
extern int64_t clock_shift_ns __attribute__((visibility("hidden")));

static inline uint64_t monotonic_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec - clock_shift_ns;
}

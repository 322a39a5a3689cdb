// Reads the Python frames of other processes' threads, with the walker of python/frames.h.
#pragma once
#include "python/frames.h"
#include "python/trailer.h"

#define DESCRIPTION_BYTES (1 << 20)
#define CACHED_BLOCKS 32
#define BLOCK_BYTES 1024

// One process that has a CPython.
struct interpreter {
    struct interpreter *next;
    uint32_t pid;
    int has_own_tids;     // It is in a pid namespace.
    int is_read_running;  // Nothing inside it gives its samples their Python frames.
    struct python_interpreter symbols;
    struct python_walker *walker;  // NULL until it is first needed.
    struct python_thread *threads;
    size_t thread_count;
    uint64_t listed_ns, next_listing_ns;
};

struct interpreters {
    struct interpreter *first;
    uint32_t tid;  // Of the thread that is being read.
    // The frames of a thread lie close together, so one system call serves many.
    uint64_t cached[CACHED_BLOCKS];
    uint8_t blocks[CACHED_BLOCKS][BLOCK_BYTES];
    struct python_frame frames[PYTHON_MAX_FRAMES];
    size_t described_bytes;
    uint8_t descriptions[DESCRIPTION_BYTES];
};

struct interpreter *interpreter_of(struct interpreters *all, uint32_t pid);
void forget_interpreter(struct interpreters *all, uint32_t pid);

// Finds a thread's state, which is 0 if it has none. The answer is no older than `since_ns`.
// Returns 0 if that would cost too much just now, because the process has very many threads.
int find_thread_state(struct interpreters *all, struct interpreter *process, uint32_t tid,
                      uint64_t since_ns, uint64_t *state);

// Puts a thread's frames into `all->frames`, and returns their number.
size_t read_frames(struct interpreters *all, struct interpreter *process, uint32_t tid, uint64_t state);

// Keeps one launch whole, for `record --save-launch`: its source, sizes, arguments and buffers.
//
// The launch goes into a shared file of its own, which results store as it is. The file is a series
// of parts, each padded to 8 bytes. It ends at the first part of the kind SAVED_NOTHING.
// results/saved_launch.py reads it.
#pragma once
#include "shim.h"

#define SAVE_VARIABLE "CARDPROF_SAVE_LAUNCH"  // The launch's number, a colon, and the kernel.
#define MOST_SAVED_BYTES (1ull << 30)         // Of all its buffers together.

enum saved_kind {
    SAVED_NOTHING,
    SAVED_PROBLEM,  // Why it could not be saved.
    SAVED_KERNEL,
    SAVED_SOURCE,
    SAVED_IL,
    SAVED_OPTIONS,
    SAVED_DIRECTORY,
    SAVED_INCLUDE,  // Its path, a NUL and its content.
    SAVED_SIZES,    // In words: the dimensions, and three each of offset, global and local size.
    // These have the place of their argument.
    SAVED_VALUE,
    SAVED_LOCAL,   // A word with its size.
    SAVED_BEFORE,  // A buffer's content.
    SAVED_ALIAS,   // A word with the place of an earlier argument that is the same buffer.
    SAVED_AFTER,
};

struct saved_part {
    uint32_t kind, place;
    uint64_t size;
};

// saved_arguments.c: follows what the program sets, until the launch is saved.
#define MOST_ARGUMENTS 256
struct argument {
    enum { UNSET, VALUE, LOCAL, SHARED_POINTER } form;
    size_t size;
    void *value;
};
extern int is_saving __attribute__((visibility("hidden")));
extern uint64_t launches_to_go;
extern int64_t unset_user_events;
SELDOM hook note_for_saving;
// Returns the kernel's name, for the caller to free, if it is the one to save.
char *name_if_wanted(word kernel);
// Returns the MOST_ARGUMENTS of a wanted kernel, or NULL.
struct argument *arguments_of(word kernel);
// Returns the memory object that an argument is, or 0.
word memory_in(const struct argument *argument);
const char *options_of(word program);

// saving.c
void launch_and_save(struct call *call, hook *launch);

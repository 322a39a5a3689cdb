// Walks the frames of CPython 3.9 to 3.14, from inside its process or from outside.
//
// It takes no lock, allocates nothing and calls nothing of Python's. So it may run in a signal
// handler, and for a thread that does not hold the GIL. It trusts nothing that it reads.
//
// A *key* stands for a code object. It is a hash of the code's name, file and first line, so it is
// the same in every process and for every user of this file, and a reused address cannot confuse
// it. A *description* gives the host a key's name and file: see results/python/codes.py.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "frame.h"

// Copies the program's memory, and returns whether all of it could be read.
typedef int python_reader(void *context, void *to, uint64_t address, size_t size);

// A description is this header, the name and the file, both in UTF-8. Descriptions may be joined.
struct python_description {
    uint64_t key;
    uint32_t first_line;
    uint16_t name_size, file_size;
};
#define PYTHON_MAX_TEXT_BYTES 1024

// Hands a description on, and returns whether it found room. If not, it is offered again later.
typedef int python_describer(void *context, const void *description, size_t size);

// Where an interpreter's exported symbols are.
struct python_interpreter {
    uint64_t version;               // The minor one, such as 11.
    uint64_t runtime, code_type;    // _PyRuntime and PyCode_Type.
    struct python_evaluator evaluator;
    uint64_t runtime_size;  // Only the agent knows it.
};

#define PYTHON_CACHE_SIZE 4096

// One thread at a time may use a walker. It is large, so make it with calloc or mmap.
struct python_walker {
    struct python_interpreter interpreter;
    const struct python_layout *layout;
    python_reader *read;
    python_describer *describe;
    void *context;
    uint64_t described[PYTHON_CACHE_SIZE];
    struct python_place {  // An instruction that an earlier walk has looked up.
        uint64_t fingerprint, key;
        uint32_t line;
        uint16_t is_method, is_internal;
    } places[PYTHON_CACHE_SIZE];
    struct {
        struct python_description header;
        char texts[3 * PYTHON_MAX_TEXT_BYTES];
    } draft;
};

// Prepares a walker, and returns whether it knows this interpreter. Opening it again makes it
// repeat its descriptions. If `read` is NULL, it reads its own process directly and unchecked: that
// is right in a function that the thread itself called, but not in a signal handler.
int python_open(struct python_walker *walker, const struct python_interpreter *interpreter,
                python_reader *read, python_describer *describe, void *context);

// Lists a thread's frames, innermost first, and returns their number. If the list would not be
// whole, its last frame has one of the keys of enum python_gap. `details` may be NULL.
struct python_details {
    uint64_t frame, instruction;  // Their addresses.
    uint32_t is_method;           // Its first parameter is called `self`.
};
size_t python_walk(struct python_walker *walker, uint64_t thread_state, struct python_frame *frames,
                   struct python_details *details, size_t room);

// Returns the address of the class of a method's `self`, or 0.
uint64_t python_class_of_self(struct python_walker *walker, const struct python_details *details);
// Returns a key that is described with the name of that class, and no file. 0 if it has no name.
uint64_t python_class_key(struct python_walker *walker, uint64_t class_address);

// Lists the threads of all interpreters in the process, and returns their number. `tid` is as the
// process's own namespace has it.
struct python_thread {
    uint64_t tid, state;
};
size_t python_threads(struct python_walker *walker, struct python_thread *threads, size_t room);

// Returns the tid of the thread that has this state, or 0.
uint32_t python_tid_of(struct python_walker *walker, uint64_t thread_state);

// The rest is for the walker's own process (this_process.c).

// Returns whether the process has a CPython, and fills `interpreter`. Not for a signal handler.
int python_find(struct python_interpreter *interpreter);
// The next two need `python_find` to have succeeded.
// Returns whether Python is shutting down, and so frees the calling thread's state under its feet.
int python_is_abandoned(void);
// Returns the calling thread's state, or 0 if it has none, or PYTHON_FREED_STATE.
uint64_t python_this_thread(void);
#define PYTHON_FREED_STATE 1

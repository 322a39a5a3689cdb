// Finds the Python frames of a sample that no signal can answer, such as one taken inside Linux.
//
// While the interpreter calls C, it keeps the address of its next instruction on the native stack
// or in a register. Those words are the *witnesses* of a call. A sample whose stack has all the
// witnesses of a recent answer is in the same call, of the same instruction.
//
// From 3.11 on, a call from Python to Python leaves no witness. Such a caller is never taken over
// from an answer: one that spends all its time in Linux would be mistaken for another that does not.
#pragma once
#include "../log.h"
#include "ring/perf_ring.h"

#define REMEMBERED_CALLS 64

// The recent calls of one thread.
struct calls {
    struct call *at[REMEMBERED_CALLS];
};

// A sample's registers and stack.
struct thread_copy {
    struct words registers, stack;
    uint64_t stack_words;
};

// Remembers the call that an answer was in, if it has witnesses.
void remember_call(struct calls *calls, const struct python_sample *sample,
                   const struct python_frame *frames, const uint64_t *instructions,
                   const uint64_t *stack);

// Writes the frames of the call that the thread is in, and returns their number, or 0 if it is in
// none that is remembered. The key `gap` stands for the frames that have no witness.
size_t frames_of_call(const struct calls *calls, const struct thread_copy *copy, uint64_t time_ns,
                      uint64_t gap, struct python_frame *frames);

void forget_calls(struct calls *calls);

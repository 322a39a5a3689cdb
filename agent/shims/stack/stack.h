// Gives a traced call the stack that made it: native frames, with Python's merged in.
//
// Each distinct stack is written to the trace log once, and calls carry only its number.
// results/trace/stacks.py reads them.
#pragma once
#include "log/trace_log.h"

// Returns the number of the calling thread's stack, for a call of this name, or 0 if it has none.
// It costs about a microsecond, keeps errno, and may be called on any thread and any stack.
text_id stack_of_call(text_id name);

// Has a call's record carry this stack, unless it is 0.
static inline void stack_attach(struct trace_event *call, text_id stack) {
    if (stack) call->name = stack, call->has_stack = 1;
}

// Leaves out the innermost frames that lie in the library with this address, like the shim's own.
// It is for libraries that stand between the program and the shim. Call it before they call.
void stack_leave_out(const void *address);

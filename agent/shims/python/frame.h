// A Python frame, and its place among native frames. The card and the host's decoder share this.
#pragma once
#include <stddef.h>
#include <stdint.h>

// The keys that stand for missing frames. results/python/codes.py gives each its reason.
enum python_gap {
    PYTHON_UNREADABLE = 1,  // A frame was half made, or its memory could not be read.
    PYTHON_TOO_DEEP,
    PYTHON_IN_LINUX,
    PYTHON_NO_SIGNAL,
    PYTHON_SIGNAL_TAKEN,
    PYTHON_OTHER_EVENT,
    PYTHON_NOT_LOADED,  // Only the host adds this one.
    PYTHON_FIRST_KEY = 256,
};

struct python_frame {
    uint64_t key;
    // An address within the native frame of the interpreter call that runs this frame. So the frame
    // comes just inside the outermost native frame whose stack pointer is not above this. It is 0
    // under CPython 3.9, until `python_pair_frames` has set it.
    uint64_t stack_address;
    uint32_t line;
    // Set in an innermost frame that is known from another instant. C may since have called Python.
    uint32_t may_lack_callees;
};

// The code of _PyEval_EvalFrameDefault.
struct python_evaluator {
    uint64_t start, size;
};

// Gives the frames that lack a stack address one, by pairing them with the native frames of the
// evaluator. All lists are innermost first. Frames that are left over go outside all native ones.
static inline void python_pair_frames(struct python_frame *frames, size_t count,
                                      struct python_evaluator evaluator, const uint64_t *counters,
                                      const uint64_t *stack_pointers, size_t native_count) {
    size_t native = 0;
    for (size_t i = 0; i < count; i++) {
        if (frames[i].stack_address) continue;
        while (native < native_count && counters[native] - evaluator.start >= evaluator.size)
            native++;
        frames[i].stack_address = native < native_count ? stack_pointers[native++] : UINT64_MAX;
    }
}

// Merges the calling thread's Python frames into its native ones.
#pragma once
#include "python/frames.h"
#include "unwind.h"

#define MAX_PYTHON_FRAMES 1024
#define MAX_FRAMES (MAX_NATIVE_FRAMES + MAX_PYTHON_FRAMES)

// It starts zeroed, and serves one thread at a time.
struct merger {
    uint32_t generation;  // Of the log that has the descriptions of its code objects.
    int knows_interpreter;
    struct python_frame python[MAX_PYTHON_FRAMES];
    struct python_walker walker;
};

// Writes the unwinder's frames to `merged`, with Python's among them, and returns their number.
size_t merge_frames(struct merger *merger, const struct unwinder *native,
                    struct trace_frame merged[MAX_FRAMES]);

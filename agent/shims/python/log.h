// The log in which the Python shim hands its samples to the agent.
//
// It has several lanes, so that threads need no lock: a handler takes any lane that is free. A lane
// is a ring of records, none of which wraps around the end.
#pragma once
#include "trailer.h"

#define PYTHON_LOG_MAGIC 0x31676f6c79706370
#define PYTHON_HEADER_BYTES 65536  // A whole number of pages on every architecture.
#define PYTHON_LANES 16
#define PYTHON_LANE_BYTES (1 << 20)
#define PYTHON_STACK_BYTES \
    (192 << 10)  // OpenBLAS's kernels alone run under more than Linux's 64 KB.

#ifdef __aarch64__
enum { PYTHON_REGISTERS = 33, PYTHON_SP = 31, PYTHON_PC = 32 };
#else
enum { PYTHON_REGISTERS = 17, PYTHON_SP = 7, PYTHON_PC = 8 };
#endif

struct python_log {
    uint64_t magic;
    uint32_t is_known;  // Whether the walker knows the interpreter. If not, the rest is unused.
    // The program sets `is_taken` when it wants the signal for itself, and then waits until the
    // agent has cleared `is_armed`, which says that signals may come.
    uint32_t is_armed, is_taken;
    uint32_t session;  // Each agent raises it, and the shim then describes all code again.
    struct python_evaluator evaluator;
    struct python_cursor {
        uint64_t written, consumed;  // In bytes, ever. The agent moves only the second.
    } __attribute__((aligned(64))) cursors[PYTHON_LANES];
    uint8_t unused[PYTHON_HEADER_BYTES - (1 + PYTHON_LANES) * sizeof(struct python_cursor)];
    uint8_t lanes[PYTHON_LANES][PYTHON_LANE_BYTES];
};
_Static_assert(offsetof(struct python_log, lanes) == PYTHON_HEADER_BYTES, "lanes are whole pages");

enum python_record_kind { PYTHON_PADDING, PYTHON_DESCRIPTION, PYTHON_SAMPLE };

struct python_record {
    uint32_t kind;
    uint32_t size;  // Of what follows. The next record starts at a multiple of 8.
};

// Followed by the frames, by each frame's `python_details.instruction`, and by the stack.
struct python_sample {
    uint64_t time_ns;
    uint32_t timer;  // The agent's descriptor of the event that sent the signal.
    uint32_t cpu, frame_count, stack_size;
    uint64_t innermost_frame;  // Its address.
    uint64_t registers[PYTHON_REGISTERS];  // In perf's order.
};

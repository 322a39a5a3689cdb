// The log in which a shim traces calls, commands and annotations.
//
// It is a pool of blocks that circulate between the program and the agent. A thread appends to
// blocks of its own, so it takes no lock, and a thread that dies leaves no hole before other
// threads' records. A block holds one lane's records, so that the host reads them as arrays.
// agent/tracing/trace_log.py empties the blocks, and results/trace/records.py reads the records.
#pragma once
#include "control.h"
#include "shared_file.h"

#define TRACE_MAGIC 0x3165636172747063ull
#define TRACE_BLOCK_BYTES 65536
#define TRACE_BLOCKS 2048
#define TRACE_API_BYTES 16
// Before the blocks lie the header, a label of 64 bytes for each block, and the control block.
#define TRACE_HEADER_BYTES (3 * TRACE_BLOCK_BYTES)

struct trace_header {
    uint64_t magic;
    uint64_t blocks_used;  // No block past these has ever been claimed.
    uint64_t dropped;      // Records that found no room.
    uint64_t misused;      // Calls that the shim ignored for their arguments, or had to shorten.
    uint8_t unused;
    char api[TRACE_API_BYTES];  // The API whose shim writes it, such as "opencl".
} __attribute__((aligned(64)));

enum trace_state { BLOCK_FREE, BLOCK_CLAIMED, BLOCK_OPEN, BLOCK_SEALED };
enum trace_lane { LANE_EVENTS, LANE_COMMANDS, LANE_TEXTS, LANE_SAMPLES, LANE_STACKS, LANE_COUNT };

struct trace_label {
    uint8_t state;  // The agent changes nothing but this, to BLOCK_FREE.
    uint8_t lane;
    uint32_t used;  // Bytes of whole records.
    uint32_t tid;
    uint64_t sequence;
} __attribute__((aligned(64)));

// Numbers a text within one log. 0 is no text.
typedef uint32_t text_id;

enum event_kind {
    EVENT_CALL = 1,  // value: when it returned. detail: its status. type: call_type.
    EVENT_BEGIN,     // value: a key, which its end repeats. detail: the domain. type: span_type.
    EVENT_END,
    EVENT_INSTANT,   // As EVENT_BEGIN.
    EVENT_METADATA,  // value: the span's key, or 0. detail: the value's text.
    EVENT_COUNTER,   // value: the new value. detail: the domain. type: counter_type.
    EVENT_THREAD_NAME,
    EVENT_PAUSE,  // type: 1 for the host's side, 2 for the devices', or both.
    EVENT_RESUME,
    EVENT_DETACH,
    EVENT_PROGRAM,  // name: a part of it. value: its handle. type: part_type. detail: a path.
    EVENT_BUILD,    // At its end, after its parts. name: the call. value: the handle. detail: the
                    // status.
    EVENT_DEVICE,   // value: the number that its commands carry. detail: its UUID, as a text.
    EVENT_SAMPLED,  // value: how many more GPU samples. type: sample_fate. detail: their period's
                    // logarithm. It comes after the samples that were read at its time.
    EVENT_PROBLEM,  // type and detail: as the GPU's vendor defines them. name: what else is known.
    EVENT_COLLECTED,  // The log has the commands of all calls that returned before this.
    EVENT_PYTHON_CODE,  // name: a description, as python/frames.h defines it.
    EVENT_HANDOVER,   // type: handover_type. value: when it began. Its begin has a stack.
    EVENT_CAPTURE,    // type: 1 if a capture range begins, and 0 if one ends.
    EVENT_MEASURING,  // type: likewise, for a time in which launches are MEASURED and not timed.
    EVENT_VALUE,      // name: a metric. value: a double's bits. more: the number of its launch's call.
    EVENT_UNMEASURED,  // name: a kernel. type: why, as the GPU's vendor defines it.
};
// In a handover, a thread waits within one call while its process's workers do that call's work.
enum handover_type { HANDOVER_BEGIN, HANDOVER_END, HANDOVER_WORKER /* This thread is one. */ };
enum call_type {
    CALL_PLAIN,
    CALL_MAKES_COMMAND,
    CALL_MAY_MAKE_COMMAND,  // A copy or a fill, which makes none if it has no bytes.
    CALL_MAKES_COMMANDS,    // A graph or a batch, whose size the shim does not know.
};
enum sample_fate {
    SAMPLES_TAKEN,
    SAMPLES_DROPPED,
    SAMPLES_WITHOUT_ADDRESS,
    // These count times, not samples.
    SAMPLES_OVERFLOWED,
    SAMPLES_BEGAN,
    SAMPLES_ENDED,
};
enum span_type { SPAN_TASK, SPAN_OVERLAPPED, SPAN_EVENT, SPAN_MARKER, SPAN_FRAME, SPAN_REGION };
enum counter_type { COUNTER_DESTROYED, COUNTER_UNSIGNED, COUNTER_SIGNED, COUNTER_REAL };
enum part_type {
    PART_NEW,  // The handle now means another program.
    PART_SOURCE,
    PART_INCLUDE,
    PART_BINARY,
    PART_IL,
    PART_OPTIONS,
    PART_LOG,
    PART_KERNELS,
    PART_MULTIPLE,  // After the build. name: a kernel. detail: its preferred work-group multiple.
};

struct trace_event {
    uint8_t kind, type;
    uint16_t has_stack;  // For a call: `name` is the number of a stack, which has the name.
    text_id name;
    uint64_t monotonic_ns;
    uint64_t value;
    uint32_t detail;
    uint32_t more;  // A build's microseconds. A GPU call's number, which its commands repeat.
};

enum command_purpose {
    KERNEL = 1,
    HOST_TO_DEVICE,
    DEVICE_TO_HOST,
    DEVICE_TO_DEVICE,
    SHARED_MEMORY,
    FILL,
    MAP,
    UNMAP,
    MIGRATE,
    SYNCHRONISE,
    // These are no commands, and have no times of a device.
    MEASURED,  // A KERNEL whose counters were read.
    ALLOCATE,  // Device memory. size: its bytes, and a key that the release repeats.
    RELEASE,
};

struct trace_command {
    // A KERNEL without dimensions is a run of an OpenCL command buffer, with size[0] launches.
    uint8_t purpose, dimensions;
    int16_t status;  // Negative if it failed, or if the runtime gave no times.
    text_id name, device_name;
    uint32_t device, queue;         // Numbers within this log.
    uint32_t tid;                   // Of the thread that enqueued it.
    union {
        uint64_t program;  // An OpenCL kernel's, as in EVENT_BUILD.
        struct {
            uint32_t registers, shared_bytes;  // A GPU kernel's, for each thread and each block.
        };
        uint64_t is_pageable;  // A GPU's copy: the host's memory was not pinned.
    };
    uint64_t enqueued_ns, seen_ns;  // CLOCK_MONOTONIC before it was enqueued, and after it ended.
    uint64_t device_ns[4];          // Queued, submitted, started, ended: on the device's clock.
    uint64_t size[3];               // A kernel's global size. For a transfer, the first is bytes.
    uint32_t local_size[3];         // 0 if the runtime chose.
    // A command of a GPU vendor's API has neither `tid`, `enqueued_ns` nor `device_name`: the call
    // with this number, and EVENT_DEVICE, have them. Its device's times are CLOCK_MONOTONIC.
    // Any other command has the number of its call's stack here, or 0.
    uint32_t correlation;
};

// A GPU's samples of one instruction with one reason to stall, taken since the read before.
struct trace_samples {
    uint64_t read_ns;
    text_id binary, function, stall;
    uint32_t offset, count;  // The offset is from the function's start.
    uint32_t device;
};

// Followed by `size` bytes. The parts of one text come in order.
struct trace_text {
    text_id id;
    uint32_t total, offset, size;
};

// Why a stack has no further frames.
enum stack_end { STACK_WHOLE, STACK_NO_RULE, STACK_TOO_DEEP, STACK_TURNED_OFF };

struct trace_frame {
    uint64_t place;  // An address within the call instruction, or a key of python/frames.h.
    uint32_t line, is_python;
};

// A call's name with the stack that made it. Followed by `count` frames, innermost first.
struct trace_stack {
    uint32_t id;  // Stacks are numbered apart from texts.
    text_id name;
    uint64_t monotonic_ns;  // When it was first seen.
    uint32_t count, end;
};

#define TRACE_MAX_NAME_BYTES 4096
#define TRACE_MAX_TEXT_BYTES (64 << 20)

uint32_t trace_tid(void);

// These return whether the record was written. It is not if the log has no reader, or no room.
int trace_event(struct trace_event event);
int trace_command(const struct trace_command *command);
int trace_samples(const struct trace_samples *samples);
int trace_text(text_id id, const void *data, size_t size);
int trace_stack(const struct trace_stack *stack, const struct trace_frame *frames);
void trace_misuse(void);

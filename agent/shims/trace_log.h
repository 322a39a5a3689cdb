// The log in which a shim traces calls, commands and annotations.
//
// It is a pool of blocks that circulate between the program and the agent. A thread appends to
// blocks of its own, so it takes no lock, and a thread that dies leaves no hole before other
// threads' records. A block holds one lane's records, so that the host reads them as arrays.
// agent/sources/trace_log.py empties the blocks, and results/trace/records.py reads the records.
#pragma once
#include "shared_file.h"

#define TRACE_MAGIC 0x3165636172747063ull
#define TRACE_BLOCK_BYTES 65536
#define TRACE_BLOCKS 2048
// The header and then one label for each block, 64 bytes each, lie before the blocks.
#define TRACE_HEADER_BYTES (3 * TRACE_BLOCK_BYTES)

struct trace_header {
    uint64_t magic;
    uint64_t blocks_used;  // No block past these has ever been claimed.
    uint64_t dropped;      // Records that found no room.
    uint64_t misused;      // Calls that the shim ignored for their arguments, or had to shorten.
    uint8_t closed;        // Set by the agent when nobody will read any more.
} __attribute__((aligned(64)));

enum trace_state { BLOCK_FREE, BLOCK_CLAIMED, BLOCK_OPEN, BLOCK_SEALED };
enum trace_lane { LANE_EVENTS, LANE_COMMANDS, LANE_TEXTS, LANE_COUNT };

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
    EVENT_CALL = 1,  // value: when it returned. detail: its status. type: 1 if it made a command.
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
};

struct trace_event {
    uint8_t kind, type;
    uint16_t unused;
    text_id name;
    uint64_t monotonic_ns;
    uint64_t value;
    uint32_t detail;
    uint32_t duration_us;  // Of a build.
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
};

struct trace_command {
    uint8_t purpose, dimensions;
    int16_t status;  // Negative if it failed, or if the runtime gave no times.
    text_id name, device_name;
    uint32_t device, queue;         // Numbers within this log.
    uint32_t tid;                   // Of the thread that enqueued it.
    uint64_t program;               // A kernel's, as in EVENT_BUILD.
    uint64_t enqueued_ns, seen_ns;  // CLOCK_MONOTONIC before it was enqueued, and after it ended.
    uint64_t device_ns[4];          // Queued, submitted, started, ended: on the device's clock.
    uint64_t size[3];               // A kernel's global size. For a transfer, the first is bytes.
    uint32_t local_size[3];         // 0 if the runtime chose.
    uint32_t unused;
};

// Followed by `size` bytes. The parts of one text come in order.
struct trace_text {
    text_id id;
    uint32_t total, offset, size;
};

#define TRACE_MAX_NAME_BYTES 4096
#define TRACE_MAX_TEXT_BYTES (64 << 20)

// Whether a session launched this program. Without one nothing is written.
int trace_is_on(void);
uint32_t trace_tid(void);

// These return whether the record found room.
int trace_event(struct trace_event event);
int trace_command(const struct trace_command *command);
int trace_text(text_id id, const void *data, size_t size);
void trace_misuse(void);

// Runs in a forked child before its first record.
void trace_on_new_log(void (*callback)(void));

// The stored form of a stack that the agent read from outside. The host's decoder reads it.
#pragma once
#include <linux/perf_event.h>
#include <stdint.h>

// In the `misc` of a PERF_RECORD_SAMPLE: it is a read, and no event's. Linux does not use this bit.
#define READ_SAMPLE (1u << 9)
#define READ_EVENT 0xFFFF  // The number of its event in the decoder.
#define NO_DEADLINE UINT32_MAX

// What the thread was blocked on. common/wait_causes.py explains these.
enum cause { CAUSE_OTHER, CAUSE_LOCK, CAUSE_SHARED_LOCK, CAUSE_PIPE, CAUSE_CHILD, CAUSE_GIL,
             CAUSE_RUNNING };

// A sparse stack follows it (ring/sparse.h).
struct read_record {
    struct perf_event_header header;
    uint64_t counter;  // The program counter.
    uint32_t pid, tid;
    uint64_t end_ns;       // When the reading was over.
    uint32_t duration_ns;  // How long it had taken.
    uint32_t deadline_us;  // How long after `end_ns` the wait would time out.
    uint64_t cause;
};

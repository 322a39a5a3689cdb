// The log in which a shim announces run-time code: a ring in a memfd of the process.
//
// A server that loaded the collector long before a session still has its log to give.
// agent/jit/collector.py reads the header, and symbols/jit/collector.py the records.
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "shared_file.h"

// The ring starts this far into the file: a whole number of pages on every architecture.
#define LOG_HEADER_BYTES 65536

// What the agent leaves in `consumed` when the process outlives the session that launched it.
#define LOG_CLOSED ((uint64_t)1 << 63)

struct log_header {
    uint64_t version;
    uint64_t pid;       // In the process's own namespace. A forked child starts its own log.
    uint64_t capacity;
    uint64_t written;   // Bytes of whole records, ever.
    uint64_t dropped;   // Records that found no room.
    uint64_t consumed;  // Moved by the agent that launched the process, and by no other.
};

enum log_kind {
    LOG_METHOD = 1,
    LOG_METHOD_UNLOAD,
    LOG_OBJECT,
    LOG_RANGE_UNLOAD,
    LOG_GDB_OBJECT,
    LOG_KERNEL_RUN,
};

struct log_record {
    uint32_t kind;
    uint32_t size;  // With this header.
    uint64_t monotonic_ns;
};

// Followed by the lines (end offset and line, 32 bits each), the name, the file and the code.
struct log_method {
    uint64_t address;
    uint32_t size, id, line_count, name_size, file_size, unused;
};

// LOG_OBJECT is one executable section. The whole ELF object follows, and then the section's
// code as it is in memory. LOG_RANGE_UNLOAD has the same fields, and nothing after them.
// LOG_GDB_OBJECT is as LOG_OBJECT, for an object that came through GDB's JIT interface.
struct log_section {
    uint64_t address, size, file_offset, object_size;
};

// A kernel whose code is never announced has just ended. Its name follows.
struct log_kernel_run {
    uint64_t enqueued_ns, queue;
};

struct log_part {
    const void *data;
    size_t size;
};

// Copies the program's memory, and returns whether all of it could be read. Where memcpy would kill
// the program, this gives zeros.
int copy_safely(void *to, const void *from, size_t size);

// Creates the log. Even an empty one tells the agent that the collector was loaded.
void log_open(void);

// Returns whether nobody will read the log again.
int log_is_closed(void);

// Appends one record. Parts that cannot be read are written as zeros.
void log_write(enum log_kind kind, const struct log_part *parts, size_t count);

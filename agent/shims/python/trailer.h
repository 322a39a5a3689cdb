// How a PERF_RECORD_SAMPLE carries Python frames: after its own fields come the frames, innermost
// first, and then a `struct python_trailer`. The record's size includes them.
#pragma once
#include <linux/perf_event.h>
#include <string.h>

#include "frame.h"

#define PYTHON_TRAILER (1 << 11)  // In the header's `misc`. Linux does not use this bit.
#define PYTHON_MAX_FRAMES 512

struct python_trailer {
    struct python_evaluator evaluator;
    uint64_t count;
};

// Writes a trailer with its frames, and returns their size.
static inline size_t python_write_trailer(uint8_t *to, const struct python_frame *frames,
                                          size_t count, struct python_evaluator evaluator) {
    struct python_trailer trailer = {evaluator, count};
    memcpy(to, frames, count * sizeof *frames);
    memcpy(to + count * sizeof *frames, &trailer, sizeof trailer);
    return count * sizeof *frames + sizeof trailer;
}

// Adds the frames to a record that has room behind it. Returns 0 if it would grow too large.
static inline int python_append_trailer(void *record, const struct python_frame *frames,
                                        size_t count, struct python_evaluator evaluator) {
    struct perf_event_header header;
    memcpy(&header, record, sizeof header);
    if (header.size + count * sizeof *frames + sizeof(struct python_trailer) > UINT16_MAX) return 0;
    header.size += python_write_trailer((uint8_t *)record + header.size, frames, count, evaluator);
    header.misc |= PYTHON_TRAILER;
    memcpy(record, &header, sizeof header);
    return 1;
}

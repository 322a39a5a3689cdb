// Finds the fields of a sample in a perf.data. Nothing in it is trusted.
#pragma once
#include <linux/perf_event.h>

#include "table.h"

// How one event's samples are laid out. formats/perf_data/rewriter.py mirrors this.
struct event {
    uint64_t sample_type, read_format, branch_sample_type, register_mask;
    uint64_t period;        // For samples that carry none.
    uint64_t is_inherited;  // Each thread then has counts of its own.
};

struct span {
    const uint8_t *at;
    uint64_t count, stride;
};

struct fields {
    const struct event *event;
    uint16_t misc;
    uint64_t ip, task, time, cpu, period;
    struct span counts;     // Of the event, or of each member of its group.
    uint64_t id_in_count;   // How far a count's id is from its value. 0 if it has none.
    struct span chain, branches;
    uint64_t abi;
    struct span registers;  // Those of user space.
    struct span stack;      // The bytes that Linux could copy.
};

// Returns one word of a span's item.
static inline uint64_t word_of(struct span span, uint64_t item, uint64_t offset) {
    uint64_t word;
    memcpy(&word, span.at + item * span.stride + offset, sizeof word);
    return word;
}

// Returns a sample's id, or 0. It is at the same place for all events of one recording.
uint64_t sample_id(const uint8_t *record, uint64_t sample_type);
// Fills `fields`, whose spans lead into the record. Returns 0 if the record is malformed.
int find_fields(const uint8_t *record, const struct event *event, struct fields *fields);

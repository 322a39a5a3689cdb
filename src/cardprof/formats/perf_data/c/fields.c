#include "fields.h"

// Newer than the oldest headers that we build with.
enum { HAS_LOST_COUNT = 1 << 4, HAS_BRANCH_INDEX = 1 << 17, HAS_BRANCH_COUNTERS = 1 << 19 };

// The part of a record that is still to be read.
struct rest {
    const uint8_t *at;
    uint64_t size;
    int is_too_short;
};

static struct rest body_of(const uint8_t *record, struct perf_event_header *header) {
    memcpy(header, record, sizeof *header);
    return (struct rest){record + sizeof *header, header->size - sizeof *header, 0};
}

// Returns the next items, or none if the record ends too soon.
static struct span next_span(struct rest *rest, uint64_t count, uint64_t stride) {
    if (count > rest->size || count * stride > rest->size) rest->is_too_short = 1, count = 0;
    struct span span = {rest->at, count, stride};
    rest->at += count * stride, rest->size -= count * stride;
    return span;
}

// Returns the next word, or 0 for a field that is not present.
static uint64_t next_word(struct rest *rest, uint64_t is_present) {
    struct span span = next_span(rest, is_present != 0, 8);
    return span.count ? word_of(span, 0, 0) : 0;
}

uint64_t sample_id(const uint8_t *record, uint64_t type) {
    struct perf_event_header header;
    struct rest rest = body_of(record, &header);
    if (type & PERF_SAMPLE_IDENTIFIER) return next_word(&rest, 1);
    type &= PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID;
    next_span(&rest, __builtin_popcountll(type & ~(uint64_t)PERF_SAMPLE_ID), 8);
    return next_word(&rest, type & PERF_SAMPLE_ID);
}

// A group has its times before all counts. A lone event has them between its value and its id.
static void find_counts(struct rest *rest, uint64_t format, struct fields *fields) {
    uint64_t times = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING;
    uint64_t members = 1, between = __builtin_popcountll(format & times);
    if (format & PERF_FORMAT_GROUP) {
        members = next_word(rest, 1);
        next_span(rest, between, 8);
        between = 0;
    }
    uint64_t words = 1 + between + __builtin_popcountll(format & (PERF_FORMAT_ID | HAS_LOST_COUNT));
    fields->counts = next_span(rest, members, 8 * words);
    fields->id_in_count = format & PERF_FORMAT_ID ? 8 * (1 + between) : 0;
}

static void find_branches(struct rest *rest, uint64_t type, struct fields *fields) {
    uint64_t count = next_word(rest, 1);
    next_word(rest, type & HAS_BRANCH_INDEX);
    fields->branches = next_span(rest, count, 24);
    if (type & HAS_BRANCH_COUNTERS) next_span(rest, count, 8);
}

int find_fields(const uint8_t *record, const struct event *event, struct fields *fields) {
    struct perf_event_header header;
    struct rest body = body_of(record, &header), *rest = &body;
    uint64_t type = event->sample_type;
    *fields = (struct fields){.event = event, .misc = header.misc};
    next_word(rest, type & PERF_SAMPLE_IDENTIFIER);
    fields->ip = next_word(rest, type & PERF_SAMPLE_IP);
    fields->task = next_word(rest, type & PERF_SAMPLE_TID);
    fields->time = next_word(rest, type & PERF_SAMPLE_TIME);
    uint64_t unused = PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID;
    next_span(rest, __builtin_popcountll(type & unused), 8);
    fields->cpu = type & PERF_SAMPLE_CPU ? next_word(rest, 1) : UINT32_MAX;
    fields->period = type & PERF_SAMPLE_PERIOD ? next_word(rest, 1) : event->period;
    if (type & PERF_SAMPLE_READ) find_counts(rest, event->read_format, fields);
    fields->chain = next_span(rest, next_word(rest, type & PERF_SAMPLE_CALLCHAIN), 8);
    if (type & PERF_SAMPLE_RAW) {
        uint32_t size = 0;
        struct span length = next_span(rest, 1, sizeof size);
        memcpy(&size, length.at, length.count * sizeof size);
        next_span(rest, size, 1);
    }
    if (type & PERF_SAMPLE_BRANCH_STACK) find_branches(rest, event->branch_sample_type, fields);
    if ((fields->abi = next_word(rest, type & PERF_SAMPLE_REGS_USER)))
        fields->registers = next_span(rest, __builtin_popcountll(event->register_mask), 8);
    fields->stack = next_span(rest, next_word(rest, type & PERF_SAMPLE_STACK_USER), 1);
    uint64_t copied = next_word(rest, fields->stack.count);
    if (copied > fields->stack.count) return 0;
    fields->stack.count = copied;
    return !rest->is_too_short;
}

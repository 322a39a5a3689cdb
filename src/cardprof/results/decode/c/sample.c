#include "sample.h"

#include <linux/perf_event.h>

#include "../../../../../agent/shims/waits/record.h"

// Newer than the oldest headers that we build with.
#define FORMAT_LOST (1u << 4)
#define BRANCH_HW_INDEX (1u << 17)
#define BRANCH_COUNTERS (1u << 19)

struct cursor {
    const uint8_t *at, *end;
    int overran;
};

// Steps over `count` items, and returns where they start, or NULL if the record ends too soon.
static const uint8_t *take(struct cursor *cursor, uint64_t count, uint64_t size) {
    const uint8_t *start = cursor->at;
    if (count > UINT16_MAX || count * size > (uint64_t)(cursor->end - start)) {
        cursor->overran = 1;
        return NULL;
    }
    cursor->at += count * size;
    return start;
}

// Reads a field that the record has only if `present`. Returns 0 for one that is absent.
static uint64_t word_if(struct cursor *cursor, uint64_t present) {
    const uint8_t *at = present ? take(cursor, 1, 8) : NULL;
    return at ? word_at(at) : 0;
}

static void skip_counts(struct cursor *cursor, uint64_t format) {
    uint64_t members = format & PERF_FORMAT_GROUP ? word_if(cursor, 1) : 1;
    word_if(cursor, format & PERF_FORMAT_TOTAL_TIME_ENABLED);
    word_if(cursor, format & PERF_FORMAT_TOTAL_TIME_RUNNING);
    take(cursor, members, 8 + 8 * __builtin_popcountll(format & (PERF_FORMAT_ID | FORMAT_LOST)));
}

uint32_t event_of(const struct decoder *decoder, uint64_t id) {
    if (decoder->layouts.size == 1) return 0;
    uint32_t slot = decoder->ids.used ? *slot_of(&decoder->ids, 1, id, 0) : 0;
    return slot ? decoder->event_of_id.at[slot - 1] : UINT32_MAX;
}

// Returns the sample's id. Linux puts it at the same place for all events that share a ring.
static uint64_t id_of(struct cursor cursor, uint64_t type) {
    uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
    if (!(type & PERF_SAMPLE_IDENTIFIER)) take(&cursor, __builtin_popcountll(type & before), 8);
    return word_if(&cursor, type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID));
}

uint64_t likely_address(const struct decoder *decoder, const uint8_t *record) {
    struct perf_event_header header;
    memcpy(&header, record, sizeof header);
    size_t at = sizeof header + (decoder->layouts.at[0].sample_type & PERF_SAMPLE_IDENTIFIER ? 8 : 0);
    return at + 8 <= header.size ? word_at(record + at) : 0;
}

static void take_sparse_stack(struct cursor *in, struct sample *sample) {
    struct sparse_stack head;
    const uint8_t *at = take(in, 1, sizeof head);
    if (!at) return;
    memcpy(&head, at, sizeof head);
    in->overran |= head.copied_words > MOST_COPIED_WORDS;
    sample->is_sparse = 1, sample->abi = head.abi, sample->register_mask = head.register_mask;
    if (head.register_mask) sample->registers = take(in, __builtin_popcountll(head.register_mask), 8);
    sample->stack = take(in, sample->kept_count = head.kept_words, 8);
    sample->stack_size = 8 * head.copied_words;
    if ((sample->outer_count = head.outer_frames)) sample->outer = take(in, 1 + head.outer_frames, 8);
}

// Parses a stack that the agent read from outside. It has no period and no CPU, so those two
// columns carry its other fields.
static int parse_read(struct cursor *in, struct sample *sample) {
    sample->event = READ_EVENT, sample->ip = word_if(in, 1);
    uint64_t task = word_if(in, 1);
    sample->pid = task, sample->tid = task >> 32, sample->time = word_if(in, 1);
    sample->period = word_if(in, 1), sample->cpu = word_if(in, 1);
    take_sparse_stack(in, sample);
    return !in->overran;
}

int parse_sample(const struct decoder *decoder, const uint8_t *record, struct sample *sample) {
    struct perf_event_header header;
    memcpy(&header, record, sizeof header);
    struct cursor cursor = {record + sizeof header, record + header.size, 0}, *in = &cursor;
    if (!decoder->layouts.size) return 0;
    *sample = (struct sample){.mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK};
    if (header.misc & READ_SAMPLE) return parse_read(in, sample);
    if (decoder->layouts.size > 1)
        sample->event = event_of(decoder, id_of(cursor, decoder->layouts.at[0].sample_type));
    if (sample->event >= decoder->layouts.size) return 0;
    const struct layout *layout = &decoder->layouts.at[sample->event];
    uint64_t type = layout->sample_type;

    word_if(in, type & PERF_SAMPLE_IDENTIFIER);
    sample->ip = word_if(in, type & PERF_SAMPLE_IP);
    uint64_t task = word_if(in, type & PERF_SAMPLE_TID);
    sample->pid = task, sample->tid = task >> 32;
    sample->time = word_if(in, type & PERF_SAMPLE_TIME);
    word_if(in, type & PERF_SAMPLE_ADDR);
    word_if(in, type & PERF_SAMPLE_ID);
    word_if(in, type & PERF_SAMPLE_STREAM_ID);
    sample->cpu = type & PERF_SAMPLE_CPU ? word_if(in, 1) : UINT32_MAX;
    sample->period = type & PERF_SAMPLE_PERIOD ? word_if(in, 1) : layout->period;
    if (type & PERF_SAMPLE_READ) skip_counts(in, layout->read_format);
    sample->chain_size = word_if(in, type & PERF_SAMPLE_CALLCHAIN);
    sample->chain = take(in, sample->chain_size, 8);

    if (header.misc & SPARSE_SAMPLE) {
        take_sparse_stack(in, sample);
    } else if (type & PERF_SAMPLE_REGS_USER) {
        sample->register_mask = layout->register_mask;
        const uint8_t *raw = type & PERF_SAMPLE_RAW ? take(in, 1, 4) : NULL;
        uint32_t raw_size = 0;
        if (raw) memcpy(&raw_size, raw, 4);
        take(in, raw_size, 1);
        if (type & PERF_SAMPLE_BRANCH_STACK) {
            uint64_t branches = word_if(in, 1);
            word_if(in, layout->branch_sample_type & BRANCH_HW_INDEX);
            take(in, branches, layout->branch_sample_type & BRANCH_COUNTERS ? 32 : 24);
        }
        if ((sample->abi = word_if(in, 1)))
            sample->registers = take(in, __builtin_popcountll(layout->register_mask), 8);
        uint64_t room = word_if(in, type & PERF_SAMPLE_STACK_USER);
        sample->stack = take(in, room, 1);
        sample->stack_size = word_if(in, room);
        if (sample->stack_size > room) return 0;
    }
    return !cursor.overran;
}

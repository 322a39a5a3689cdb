// Reads one PERF_RECORD_SAMPLE. Nothing in it is trusted.
#include <linux/perf_event.h>

#include "decoder.h"

// Newer than the oldest headers that we build with.
#define FORMAT_LOST (1u << 4)
#define BRANCH_HW_INDEX (1u << 17)
#define BRANCH_COUNTERS (1u << 19)

struct cursor {
    const uint8_t *at, *end;
    int overran;
};

static const uint8_t *take(struct cursor *cursor, uint64_t count, uint64_t size) {
    const uint8_t *start = cursor->at;
    if (count > UINT16_MAX || count * size > (uint64_t)(cursor->end - start)) {
        cursor->overran = 1;
        return NULL;
    }
    cursor->at += count * size;
    return start;
}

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

// Linux requires that the id stands at the same place for all events that share a ring.
static uint64_t id_of(struct cursor cursor, uint64_t type) {
    uint64_t before = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
    if (!(type & PERF_SAMPLE_IDENTIFIER)) take(&cursor, __builtin_popcountll(type & before), 8);
    return word_if(&cursor, type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_ID));
}

int parse_sample(const struct decoder *decoder, const uint8_t *record, struct sample *sample) {
    struct perf_event_header header;
    memcpy(&header, record, sizeof header);
    struct cursor cursor = {record + sizeof header, record + header.size, 0}, *in = &cursor;
    if (!decoder->layouts.size) return 0;
    *sample = (struct sample){.mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK};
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

    if (type & PERF_SAMPLE_REGS_USER) {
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

// Lists who came onto a CPU and who left it, from one ring's bytes. Returns their number.
EXPORT size_t cardprof_switches(const uint8_t *data, size_t size, uint16_t cpu, uint64_t start_ns,
                                struct turn *turns, uint64_t *lost) {
    size_t count = 0;
    struct perf_event_header header;
    for (size_t at = 0; size - at >= sizeof header; at += header.size) {
        memcpy(&header, data + at, sizeof header);
        if (header.size < SMALLEST_SWITCH || header.size > size - at) break;
        const uint8_t *end = data + at + header.size;
        struct turn turn = {word_at(end - 8) - start_ns, word_at(end - 16) >> 32, cpu, TURN_BEGAN};
        if (header.type == PERF_RECORD_SWITCH || header.type == PERF_RECORD_SWITCH_CPU_WIDE) {
            if (header.misc & PERF_RECORD_MISC_SWITCH_OUT)
                turn.kind = header.misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT ? TURN_PREEMPTED
                                                                              : TURN_BLOCKED;
        } else if (header.type == PERF_RECORD_EXIT) {
            turn.kind = TURN_EXITED;
        } else if (header.type == PERF_RECORD_LOST) {
            turn.kind = TURN_LOST;
            *lost += word_at(data + at + 16);
        } else if (header.type == PERF_RECORD_COMM && header.misc & PERF_RECORD_MISC_COMM_EXEC) {
            turn.kind = TURN_EXECUTED;
        } else {
            continue;
        }
        turns[count++] = turn;
    }
    return count;
}

// Walks the records in the bytes of a ring or of a perf.data file, before any is decoded.
#include <linux/perf_event.h>

#include "sample.h"

#define SMALLEST_SWITCH 24
enum { TURN_BEGAN, TURN_EXECUTED, TURN_BLOCKED, TURN_PREEMPTED, TURN_EXITED, TURN_LOST };
struct turn {
    int64_t time;
    uint32_t tid;
    uint16_t cpu, kind;
};

// Lists the samples in a ring's bytes, and adds up the records that report lost ones. `lost` has
// one entry more than there are events, for those of no known event. It may run beside decoding.
EXPORT size_t cardprof_scan(const struct decoder *decoder, const uint8_t *data, size_t size,
                            uint64_t *records, uint64_t *times, uint64_t *lost,
                            struct tally *tally) {
    size_t count = 0;
    struct perf_event_header header;
    for (size_t at = 0; at < size; at += header.size) {
        header.size = 0;
        if (size - at >= sizeof header) memcpy(&header, data + at, sizeof header);
        if (header.size < sizeof header || header.size > size - at) {
            tally->malformed++;
            break;
        }
        const uint8_t *record = data + at;
        struct sample sample;
        uint32_t event = UINT32_MAX;
        if (header.type == PERF_RECORD_SAMPLE && parse_sample(decoder, record, &sample)) {
            records[count] = (uintptr_t)record;
            times[count++] = sample.time;
        } else if (header.type == PERF_RECORD_SAMPLE) {
            tally->malformed++;
        } else if (header.type == PERF_RECORD_THROTTLE) {
            tally->throttles++;
        } else if (header.type == PERF_RECORD_LOST && header.size >= 24) {
            event = event_of(decoder, word_at(record + 8));
            lost[event < decoder->layouts.size ? event : decoder->layouts.size] += word_at(record + 16);
        }
    }
    return count;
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

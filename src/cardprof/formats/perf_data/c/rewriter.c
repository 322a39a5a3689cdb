// Rewrites the samples of a perf.data in the plain form that formats/perf_data/__init__.py defines.
#include "chain.h"

// Newer than the oldest headers that we build with, or perf's own.
enum { RECORD_DEFERRED_CHAIN = 22, RECORD_TRACING_DATA = 66, RECORD_AUXTRACE = 71 };

#define LARGEST_RECORD (UINT16_MAX & ~7)
// With the next, this keeps what one call writes below the size limit of a chunk.
#define MAX_MEMBERS 256
#define ENOUGH_BYTES (2 << 20)

struct tally {
    uint64_t malformed, unknown_markers, missing_chains;
};

// What one call has written. `data` is valid until the next.
struct output {
    const uint8_t *data;
    uint64_t size, earliest_ns, latest_ns;
};

struct rewriter {
    ARRAY(struct event) events;
    struct table ids;
    ARRAY(uint32_t) event_of_id;
    struct table counters;  // Each is an id, and a thread if the event is inherited.
    ARRAY(uint64_t) last_count;
    struct deferred_chains deferred;
    ARRAY(uint8_t) written;
    struct chain chain;
};

EXPORT struct rewriter *cardprof_new_rewriter(void) { return calloc(1, sizeof(struct rewriter)); }

EXPORT void cardprof_free_rewriter(struct rewriter *rewriter) {
    free_table(&rewriter->ids), free_table(&rewriter->counters);
    free_table(&rewriter->deferred.cookies), free_table(&rewriter->deferred.frames);
    free(rewriter->events.at), free(rewriter->event_of_id.at), free(rewriter->last_count.at);
    free(rewriter->deferred.innermost.at), free(rewriter->written.at), free(rewriter);
}

EXPORT int cardprof_add_perf_event(struct rewriter *rewriter, const struct event *event,
                                   const uint64_t *ids, size_t count) {
    if (setjmp(out_of_memory)) return 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t number = intern(&rewriter->ids, 1, ids[i], 0);
        REACH(rewriter->event_of_id, number);
        rewriter->event_of_id.at[number] = rewriter->events.size;
    }
    PUSH(rewriter->events, *event);
    return 1;
}

// Reads the header of the record at `at`. Returns 0 unless that record is there in full.
static int is_whole(const uint8_t *data, size_t size, size_t at, struct perf_event_header *header) {
    if (size - at < sizeof *header) return 0;
    memcpy(header, data + at, sizeof *header);
    return header->size >= sizeof *header && header->size <= size - at;
}

// Lists the records that Python reads, which leaves out those that come as often as samples.
// Returns their number, and sets how many bytes are whole records.
EXPORT size_t cardprof_list_records(const uint8_t *data, size_t size, uint32_t *offsets,
                                    size_t *whole) {
    size_t count = 0, at = 0;
    for (struct perf_event_header header; is_whole(data, size, at, &header); at += header.size) {
        uint32_t type = header.type;
        // These two are followed by data that their size leaves out.
        if (type == RECORD_TRACING_DATA || type == RECORD_AUXTRACE) break;
        if (type != PERF_RECORD_SAMPLE && type != RECORD_DEFERRED_CHAIN &&
            type != PERF_RECORD_SWITCH && type != PERF_RECORD_SWITCH_CPU_WIDE)
            offsets[count++] = at;
    }
    *whole = at;
    return count;
}

// Remembers the deferred chains among these records. Returns 0 if memory ran out.
EXPORT int cardprof_keep_chains(struct rewriter *rewriter, const uint8_t *data, size_t size,
                                struct tally *tally) {
    if (setjmp(out_of_memory)) return 0;
    struct perf_event_header header;
    for (size_t at = 0; is_whole(data, size, at, &header); at += header.size)
        if (header.type == RECORD_DEFERRED_CHAIN &&
            !keep_deferred(&rewriter->deferred, data + at, header.size))
            tally->malformed++;
    return 1;
}

static const struct event *event_with(const struct rewriter *rewriter, uint64_t id) {
    if (rewriter->events.size == 1) return rewriter->events.at;
    uint32_t slot = rewriter->ids.used ? *slot_of(&rewriter->ids, 1, id, 0) : 0;
    return slot ? &rewriter->events.at[rewriter->event_of_id.at[slot - 1]] : NULL;
}

static uint8_t *put(uint8_t *at, const void *data, size_t size) {
    if (size) memcpy(at, data, size);
    return at + size;
}

static uint8_t *put_word(uint8_t *at, uint64_t word) { return put(at, &word, sizeof word); }

// Returns where the next record goes, with room for the largest.
static uint8_t *room_for_record(struct rewriter *rewriter) {
    size_t size = rewriter->written.size;
    if (size + UINT16_MAX >= rewriter->written.room) REACH(rewriter->written, size + UINT16_MAX);
    rewriter->written.size = size;
    return rewriter->written.at + size;
}

// Writes a plain sample of `event`, which is the sampled event or a member of its group.
static void write_sample(struct rewriter *rewriter, const struct fields *sample,
                         const struct event *event, uint64_t id, uint64_t period) {
    uint8_t *start = room_for_record(rewriter), *at = start + sizeof(struct perf_event_header);
    uint64_t fixed[] = {id, sample->ip, sample->task, sample->time, sample->cpu, period};
    at = put(at, fixed, sizeof fixed);
    if (event->sample_type & PERF_SAMPLE_CALLCHAIN) {
        at = put_word(at, rewriter->chain.size);
        at = put(at, rewriter->chain.at, 8 * rewriter->chain.size);
    }
    if (event->sample_type & PERF_SAMPLE_REGS_USER) {
        int fits = sample->abi && event->register_mask == sample->event->register_mask;
        at = put_word(at, fits ? sample->abi : 0);
        if (fits) at = put(at, sample->registers.at, 8 * sample->registers.count);
    }
    if (event->sample_type & PERF_SAMPLE_STACK_USER) {
        uint64_t room = LARGEST_RECORD - (at - start) - 16;
        uint64_t size = (sample->stack.count < room ? sample->stack.count : room) & ~7ull;
        at = put_word(at, size);
        if (size) at = put_word(put(at, sample->stack.at, size), size);
    }
    struct perf_event_header header = {PERF_RECORD_SAMPLE, sample->misc, at - start};
    put(start, &header, sizeof header);
    rewriter->written.size += header.size;
}

// Writes a sample for each counter that has moved since its last reading, with that as its period.
static void write_counts(struct rewriter *rewriter, const struct fields *sample,
                         struct tally *tally) {
    uint64_t tid = sample->event->is_inherited ? sample->task >> 32 : 0;
    for (uint64_t i = 0; i < sample->counts.count; i++) {
        uint64_t count = word_of(sample->counts, i, 0);
        uint64_t id = word_of(sample->counts, i, sample->id_in_count);
        const struct event *event = event_with(rewriter, id);
        if (!event || i >= MAX_MEMBERS) {
            tally->malformed++;
            continue;
        }
        uint32_t counter = intern(&rewriter->counters, 2, id, tid);
        REACH(rewriter->last_count, counter);
        uint64_t *last = &rewriter->last_count.at[counter];
        // A lower count is that of a new thread with an old number.
        uint64_t period = count < *last ? count : count - *last;
        *last = count;
        if (period) write_sample(rewriter, sample, event, id, period);
    }
}

static void rewrite_sample(struct rewriter *rewriter, const uint8_t *record, uint64_t branch_depth,
                           struct output *out, struct tally *tally) {
    uint64_t id = rewriter->events.size ? sample_id(record, rewriter->events.at->sample_type) : 0;
    const struct event *event = event_with(rewriter, id);
    struct fields sample;
    if (!event || !find_fields(record, event, &sample)) {
        tally->malformed++;
        return;
    }
    build_chain(&sample, &rewriter->deferred, branch_depth, &rewriter->chain);
    tally->unknown_markers += rewriter->chain.had_unknown_marker;
    tally->missing_chains += rewriter->chain.lacks_deferred_part;
    if (sample.id_in_count)
        write_counts(rewriter, &sample, tally);
    else
        write_sample(rewriter, &sample, event, id, sample.period);
    if (sample.time < out->earliest_ns) out->earliest_ns = sample.time;
    if (sample.time > out->latest_ns) out->latest_ns = sample.time;
}

// Rewrites the records from `*at` on, until it has written enough for one chunk, and moves `*at`
// past them. Returns 0 if memory ran out.
EXPORT int cardprof_rewrite(struct rewriter *rewriter, const uint8_t *data, size_t size, size_t *at,
                            uint64_t branch_depth, struct output *out, struct tally *tally) {
    if (setjmp(out_of_memory)) return 0;
    *out = (struct output){.earliest_ns = UINT64_MAX};
    struct perf_event_header header;
    for (rewriter->written.size = 0; rewriter->written.size < ENOUGH_BYTES; *at += header.size) {
        if (!is_whole(data, size, *at, &header)) {
            *at = size;
            break;
        }
        if (header.type == PERF_RECORD_SAMPLE) {
            rewrite_sample(rewriter, data + *at, branch_depth, out, tally);
        } else if (header.type == PERF_RECORD_LOST || header.type == PERF_RECORD_THROTTLE) {
            put(room_for_record(rewriter), data + *at, header.size);  // The decoder counts these.
            rewriter->written.size += header.size;
        }
    }
    out->data = rewriter->written.at, out->size = rewriter->written.size;
    return 1;
}

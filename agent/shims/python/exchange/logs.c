// Reads the shims' logs. The program can write anything there, and at any moment.
#include "exchange.h"

// Appends words to a feed's ring.
struct writer {
    uint8_t *data;
    uint64_t position;
};

static void put(struct writer *out, const void *data, size_t size) {
    size_t at = out->position % FEED_BYTES, first = size < FEED_BYTES - at ? size : FEED_BYTES - at;
    memcpy(out->data + at, data, first);
    memcpy(out->data, (const uint8_t *)data + first, size - first);
    out->position += size;
}

static void put_word(struct writer *out, uint64_t value) { put(out, &value, sizeof value); }

// Writes an answer as Linux would have written it, with its frames behind. Returns 0 if it is full.
static int feed_sample(struct feed *feed, const struct python_timer *timer,
                       const struct python_sample *sample, const void *stack) {
    struct sample_layout layout = feed->exchange->layout;
    struct python_trailer trailer = {timer->process->evaluator, sample->frame_count};
    size_t frame_bytes = trailer.count * sizeof(struct python_frame);
    size_t size = 8 * (layout.chain + 4) + sizeof sample->registers + frame_bytes + sizeof trailer;
    size_t stack_size = sample->stack_size;
    size += stack_size;
    _Static_assert(PYTHON_STACK_BYTES + (32 << 10) <= 8 * UINT16_MAX, "a record's length must fit");
    struct writer out = {(uint8_t *)feed->page + feed->page->data_offset, feed->page->data_head};
    if (out.position + size - feed->page->data_tail > FEED_BYTES) return 0;

    uint64_t head[MOST_HEAD_WORDS + 1] = {0};  // With an empty call chain.
    struct perf_event_header header = {PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER | LONG_RECORD,
                                       size / 8};
    memcpy(head, &header, sizeof header);
    head[layout.task - 1] = sample->registers[PYTHON_PC];
    head[layout.task] = (uint64_t)timer->tid << 32 | timer->process->pid;
    head[layout.task + 1] = sample->time_ns;
    head[layout.chain - 1] = sample->cpu;  // `amend_sample` moves it to its place.
    put(&out, head, 8 * (layout.chain + 1));
    put_word(&out, PERF_SAMPLE_REGS_ABI_64);
    put(&out, sample->registers, sizeof sample->registers);
    put_word(&out, stack_size);
    put(&out, stack, stack_size);
    put_word(&out, stack_size);
    put(&out, sample + 1, frame_bytes);
    put(&out, &trailer, sizeof trailer);
    feed->page->data_head = out.position;
    return 1;
}

static void read_sample(struct feed *feed, struct python_process *process, const uint8_t *data,
                        size_t size) {
    struct exchange *exchange = feed->exchange;
    struct python_sample *sample = (struct python_sample *)exchange->scratch;
    if (size < sizeof *sample) return;
    memcpy(sample, data, sizeof *sample);
    size_t frame_bytes = (size_t)sample->frame_count * (sizeof(struct python_frame) + 8);
    if (sample->frame_count > PYTHON_MAX_FRAMES || sample->stack_size > PYTHON_STACK_BYTES ||
        !sample->stack_size || sample->stack_size % 8 ||
        size != sizeof *sample + frame_bytes + sample->stack_size ||
        sample->timer >= exchange->descriptor_bound)
        return;
    struct python_timer *timer = exchange->by_descriptor[sample->timer];
    // A time in the future would hold up the filter's ring.
    if (!timer || timer->process != process ||
        sample->time_ns - timer->started_ns > sample_time_ns(exchange) - timer->started_ns)
        return;
    memcpy(sample + 1, data + sizeof *sample, frame_bytes);
    const struct python_frame *frames = (const struct python_frame *)(sample + 1);
    const uint64_t *stack = (const uint64_t *)(data + sizeof *sample + frame_bytes);
    remember_call(&timer->calls, sample, frames, (const uint64_t *)(frames + sample->frame_count),
                  stack);
    timer->answers++, timer->unanswered = 0;
    if (may_tick(exchange, process)) pause_timer(timer, 0);
    if (exchange->takes_answers) timer->waiting += feed_sample(feed, timer, sample, stack);
}

static void read_description(struct exchange *exchange, const uint8_t *data, size_t size) {
    struct python_description header;
    if (size < sizeof header || exchange->description_bytes + size > MOST_DESCRIPTION_BYTES) return;
    uint8_t *copy = memcpy(exchange->descriptions + exchange->description_bytes, data, size);
    memcpy(&header, copy, sizeof header);
    if (size == sizeof header + header.name_size + header.file_size)
        exchange->description_bytes += size;
}

void read_log(struct feed *feed, struct python_process *process) {
    for (int lane = 0; lane < PYTHON_LANES; lane++) {
        struct python_cursor *cursor = &process->log->cursors[lane];
        uint64_t at = process->consumed[lane],
                 end = __atomic_load_n(&cursor->written, __ATOMIC_ACQUIRE) / 8 * 8;
        if (at == end) continue;
        while (end - at - 1 < PYTHON_LANE_BYTES) {
            const uint8_t *data = process->log->lanes[lane] + at % PYTHON_LANE_BYTES;
            struct python_record record = *(const volatile struct python_record *)data;
            if (record.size > PYTHON_LANE_BYTES - at % PYTHON_LANE_BYTES - sizeof record) break;
            if (record.kind == PYTHON_SAMPLE)
                read_sample(feed, process, data + sizeof record, record.size);
            if (record.kind == PYTHON_DESCRIPTION)
                read_description(feed->exchange, data + sizeof record, record.size);
            at += sizeof record + (record.size + 7) / 8 * 8;
        }
        __atomic_store_n(&cursor->consumed, process->consumed[lane] = end, __ATOMIC_RELEASE);
    }
}

// The filter and the exchange, on all that a program controls: its registers, stacks, mappings and
// Python log. What comes out must be whole records.
#include "input.h"
#include "python/exchange/calls.c"
#include "python/exchange/exchange.c"
#include "python/exchange/logs.c"
#include "python/exchange/samples.c"
#include "ring/code_map.c"
#include "ring/filter.c"
#include "ring/keep.c"
#include "ring/low_code.c"
#include "ring/short_copies.c"
#include "ring/young.c"

#define PID 0x40000000ull  // Linux gives no process this one.
#define STACK 0x7ff000000000ull
#define CODE 0x555500000000ull
enum { TASK = 2, CPU = 4, CHAIN = 6, HEADER_BYTES = 4096, RING_BYTES = 1 << 17 };

static uint64_t record[1 << 16], *end, start_ns;
static struct filter filter;
static struct python_log *python_log;
static int timer;

// Words are mostly of the kinds that the code looks for.
static uint64_t any_word(void) {
    static const uint64_t bases[] = {0, STACK, CODE, 0x400000, PERF_CONTEXT_USER, -256};
    uint64_t kind = below(8);
    return kind < 6 ? bases[kind] + 8 * below(256) : kind == 6 ? 0 : take_number(8);
}

static void add(uint64_t value) { *end++ = value; }

// Adds a few words of the input, and repeats them.
static void add_words(size_t count) {
    size_t period = 1 + below(40);
    for (size_t i = 0; i < count; i++) add(i < period ? any_word() : *(end - period));
}

static size_t any_count(size_t most) { return below(16) ? below(40) : below(most + 1); }

static void add_registers(void) {
    add_words(PYTHON_REGISTERS);
    if (below(8)) end[PYTHON_SP - PYTHON_REGISTERS] = STACK;
}

static void publish(struct perf_event_mmap_page *page, uint32_t type, uint16_t misc) {
    struct perf_event_header header = {type, misc, 8 * (end - record)};
    memcpy(record, &header, sizeof header);
    if (page->data_head - page->data_tail + header.size > RING_BYTES / 2 + 4096) return;
    for (uint64_t *at = record; at < end; at++, page->data_head += 8)
        memcpy((char *)page + HEADER_BYTES + page->data_head % RING_BYTES, at, 8);
}

static void make_sample(struct perf_event_mmap_page *page) {
    uint64_t entries = any_count(3000), words = any_count(8100 - entries), abi = below(3);
    add(any_word()), add(PID << 32 | PID), add(start_ns + below(256)), add(0), add(1);
    add(entries), add_words(entries);
    if (below(8)) {
        add(abi);
        if (abi) add_registers();
        add(8 * words), add_words(words);
        if (words) add(8 * (below(4) ? words : below(words)));
    }
    publish(page, PERF_RECORD_SAMPLE, below(2) ? PERF_RECORD_MISC_USER : PERF_RECORD_MISC_KERNEL);
}

static void make_change(struct perf_event_mmap_page *page) {
    static const int types[] = {PERF_RECORD_MMAP2, PERF_RECORD_FORK, PERF_RECORD_COMM,
                                PERF_RECORD_EXIT, PERF_RECORD_LOST};
    add((PID + below(2)) << 32 | (PID + below(2)));
    add(any_word() & -4096), add(any_word() << 12), add(start_ns + below(256));
    publish(page, types[below(5)], below(2) ? 0 : PERF_RECORD_MISC_COMM_EXEC);
}

static void write_to_log(void) {
    struct python_record header = {below(4)};
    if (header.kind == PYTHON_SAMPLE) {
        uint64_t frames = any_count(PYTHON_MAX_FRAMES + 1), words = any_count(MOST_COPIED_WORDS + 1);
        add(below(16) ? start_ns : any_word()), add(timer), add(8 * words << 32 | frames);
        add(any_word()), add_registers(), add_words(4 * frames), add_words(words);
    } else {
        uint64_t words = any_count(1000);
        add(any_word()), add(8 * words << 32), add_words(words);
    }
    header.size = 8 * (end - record - 1);
    memcpy(record, &header, sizeof header);
    if (!below(4)) record[below(end - record)] = take_number(8);
    int lane = below(2) ? 0 : PYTHON_LANES - 1;
    uint64_t *written = &python_log->cursors[lane].written;
    for (uint64_t *at = record; at < end; at++, *written += 8)
        memcpy(python_log->lanes[lane] + *written / 8 * 8 % PYTHON_LANE_BYTES, at, 8);
    if (!below(32)) *written += any_word();
    if (!below(64)) python_log->is_taken = 1;
}

static void check_output(void) {
    size_t at = 0;
    for (struct perf_event_header header; at < filter.filled_bytes; at += header.size) {
        const uint64_t *words = (const uint64_t *)(filter.filling + at), *after;
        memcpy(&header, words, sizeof header);
        assert(header.size > 8 * CHAIN && header.type == PERF_RECORD_SAMPLE);
        after = words + CHAIN + 1 + words[CHAIN];
        if (header.misc & SPARSE_SAMPLE) {
            const struct sparse_stack *stack = (const struct sparse_stack *)after;
            after += sizeof *stack / 8 + __builtin_popcountll(stack->register_mask) +
                     stack->kept_words + stack->outer_frames + !!stack->outer_frames;
        }
        if (header.misc & PYTHON_TRAILER)
            after += (words[header.size / 8 - 1] * sizeof(struct python_frame) +
                      sizeof(struct python_trailer)) / 8;
        assert(after == words + header.size / 8);
    }
    assert(at == filter.filled_bytes);
    filter.filled_bytes = 0;
}

static struct perf_event_mmap_page *new_ring(void) {
    struct perf_event_mmap_page *page = calloc(1, HEADER_BYTES + RING_BYTES);
    page->data_offset = HEADER_BYTES, page->data_size = RING_BYTES;
    return page;
}

static struct exchange *new_exchange(void) {
    static int file;
    if (!file) {
        assert(!ftruncate(file = memfd_create("log", 0), sizeof *python_log));
        python_log = mmap(NULL, sizeof *python_log, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    memset(python_log, 0, offsetof(struct python_log, cursors) + sizeof python_log->cursors);
    python_log->magic = PYTHON_LOG_MAGIC, python_log->is_known = 1;
    python_log->cursors[PYTHON_LANES - 1].written = PYTHON_LANE_BYTES - 16 * below(256);
    struct exchange *exchange = cardprof_new_exchange(TASK, CPU, CHAIN, below(8), record, 0, 0);
    assert(cardprof_add_python_log(exchange, PID, file) == LOG_OPEN);
    cardprof_add_timer(exchange, PID, PID, timer = dup(file));
    start_ns = sample_time_ns(exchange);
    return exchange;
}

static void try_input(void) {
    static uint8_t *output;
    struct perf_event_mmap_page *samples = new_ring(), *side_band = new_ring();
    struct exchange *exchange = new_exchange();
    struct sample_ring ring = {ring_at(samples)};
    memset(&filter, 0, sizeof filter);
    filter.filling = output = output ?: malloc(OUTPUT_BYTES);
    filter.layout = (struct sample_layout){TASK, CHAIN};
    filter.rings = &ring, filter.ring_count = filter.map.ring_count = 1;
    filter.ready = filter.short_copies.pipe = -1;
    filter.map.rings = malloc(sizeof(struct ring)), *filter.map.rings = ring_at(side_band);
    struct filter_hooks hooks;
    assert(cardprof_new_feed(exchange, &hooks));
    cardprof_set_hooks(&filter, &hooks);
    for (int steps = 0; input_left && steps < 100; steps++) {
        uint64_t step = below(4);
        end = record + 1;
        if (step == 0) make_sample(samples);
        if (step == 1) make_change(side_band);
        if (step == 2) write_to_log();
        if (step == 3 || !input_left) do_round(&filter), check_output();
    }
    cardprof_free_exchange(exchange), free_code_map(&filter.map), free(samples), free(side_band);
}

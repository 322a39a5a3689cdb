// Writes the log in which a shim traces calls and commands. trace_log.h has its format.
#include "trace_log.h"

#include <pthread.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

// A thread that finds the pool empty drops this many records before it searches again.
#define DROPS_A_SEARCH 256

struct cursor {
    struct trace_label *label;
    char *block;
    // Kept apart from the label, so that a program which scribbles there cannot misdirect a write.
    uint32_t used, rest;
};

static __thread struct {
    struct cursor cursors[LANE_COUNT];
    uint32_t tid;
} this_thread;

static pthread_key_t thread_end;
static int has_thread_end;
static uint64_t sequence, dropped, misused;

uint32_t trace_tid(void) {
    if (!this_thread.tid) this_thread.tid = syscall(SYS_gettid);
    return this_thread.tid;
}

static void raise_to(uint64_t *shared, uint64_t value) {
    uint64_t seen = __atomic_load_n(shared, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(shared, &seen, value, 1, __ATOMIC_RELEASE,
                                                        __ATOMIC_RELAXED)) {
    }
}

static void seal(struct cursor *cursor) {
    if (cursor->label) __atomic_store_n(&cursor->label->state, BLOCK_SEALED, __ATOMIC_RELEASE);
    cursor->label = NULL;
}

// Takes the lowest free block, so that pages are reused and the rest of the pool stays unbacked.
static int claim(struct cursor *cursor, enum trace_lane lane) {
    seal(cursor);
    if (cursor->rest && cursor->rest--) return 0;
    struct trace_header *header = trace_header;
    uint64_t block_count = trace_block_count;
    struct trace_label *labels = (struct trace_label *)(header + 1);
    // Many records depend on one name or stack, so those have a reserve.
    size_t count = lane == LANE_TEXTS    ? block_count
                   : lane == LANE_STACKS ? block_count - block_count / 16
                                         : block_count - block_count / 8;
    for (size_t i = 0; i < count; i++) {
        struct trace_label *label = &labels[i];
        uint8_t state = __atomic_load_n(&label->state, __ATOMIC_RELAXED);
        if (state != BLOCK_FREE ||
            !__atomic_compare_exchange_n(&label->state, &state, BLOCK_CLAIMED, 0, __ATOMIC_ACQUIRE,
                                         __ATOMIC_RELAXED))
            continue;
        raise_to(&header->blocks_used, i + 1);
        label->lane = lane, label->used = 0, label->tid = trace_tid();
        label->sequence = __atomic_add_fetch(&sequence, 1, __ATOMIC_RELAXED);
        __atomic_store_n(&label->state, BLOCK_OPEN, __ATOMIC_RELEASE);
        *cursor = (struct cursor){
            label, (char *)header + TRACE_HEADER_BYTES + i * TRACE_BLOCK_BYTES, 0, 0};
        if (has_thread_end) pthread_setspecific(thread_end, &this_thread);
        return 1;
    }
    cursor->rest = lane == LANE_TEXTS ? 0 : DROPS_A_SEARCH;
    return 0;
}

static int fits(const struct cursor *cursor, size_t size) {
    return cursor->label && size <= TRACE_BLOCK_BYTES - cursor->used;
}

SELDOM static int make_room(struct cursor *cursor, enum trace_lane lane) {
    if (!cursor->rest) trace_check_agent();
    if (!trace_is_read()) return 0;
    if (claim(cursor, lane)) return 1;
    raise_to(&trace_header->dropped, __atomic_add_fetch(&dropped, 1, __ATOMIC_RELAXED));
    return 0;
}

static inline int append(enum trace_lane lane, const void *head, size_t head_size, const void *tail,
                         size_t tail_size) {
    struct cursor *cursor = &this_thread.cursors[lane];
    size_t size = head_size + tail_size;
    if (!trace_is_read() || (!fits(cursor, size) && !make_room(cursor, lane))) return 0;
    memcpy(cursor->block + cursor->used, head, head_size);
    if (tail_size) memcpy(cursor->block + cursor->used + head_size, tail, tail_size);
    __atomic_store_n(&cursor->label->used, cursor->used += size, __ATOMIC_RELEASE);
    // Without this, the thread's next lock would wait for the next record to reach memory.
    for (size_t ahead = 64; ahead < head_size + 128; ahead += 64)
        __builtin_prefetch(cursor->block + cursor->used + ahead, 1);
    return 1;
}

int trace_event(struct trace_event event) {
    return append(LANE_EVENTS, &event, sizeof event, NULL, 0);
}

int trace_command(const struct trace_command *command) {
    return append(LANE_COMMANDS, command, sizeof *command, NULL, 0);
}

int trace_samples(const struct trace_samples *samples) {
    return append(LANE_SAMPLES, samples, sizeof *samples, NULL, 0);
}

int trace_text(text_id id, const void *data, size_t size) {
    struct trace_text part = {.id = id, .total = size};
    do {
        size_t left = size - part.offset, most = TRACE_BLOCK_BYTES - sizeof part;
        part.size = left < most ? left : most;
        if (!append(LANE_TEXTS, &part, sizeof part, (const char *)data + part.offset, part.size))
            return 0;
    } while ((part.offset += part.size) < size);
    return 1;
}

int trace_stack(const struct trace_stack *stack, const struct trace_frame *frames) {
    return append(LANE_STACKS, stack, sizeof *stack, frames, stack->count * sizeof *frames);
}

void trace_misuse(void) {
    if (trace_is_on())
        raise_to(&trace_header->misused, __atomic_add_fetch(&misused, 1, __ATOMIC_RELAXED));
}

static void seal_threads_blocks(void *unused) {
    (void)unused;
    for (int lane = 0; lane < LANE_COUNT; lane++) seal(&this_thread.cursors[lane]);
}

static void after_fork_in_child(void) {
    memset(&this_thread, 0, sizeof this_thread);
    dropped = misused = 0;
}

__attribute__((constructor(102))) static void start(void) {
    if (!trace_is_possible()) return;
    has_thread_end = !pthread_key_create(&thread_end, seal_threads_blocks);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

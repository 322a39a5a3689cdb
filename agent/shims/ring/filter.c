// Linux reserves a whole stack copy for each sample, so a ring is full within milliseconds. This
// thread therefore runs no Python, and asks the scheduler to wake it promptly.
#include "filter.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "short_copies.h"
#include "young.h"

#define LONGEST_WAIT_MS 50
#define SHORTEST_SLICE_NS 100000
#define LARGEST_RECORD (64 << 10)
// Of an output buffer: its size, and how full it is when its reader is woken. Only pages that
// are written take memory.
#define OUTPUT_BYTES (16 << 20)
#define WAKE_BYTES (768 << 10)

struct sample_ring {
    struct ring ring;
    uint64_t head;  // As it was when the round began.
    int is_of_cpu;  // Its event samples every program on a CPU.
};

struct filter {
    pthread_mutex_t lock;  // Guards all from `rings` on.
    pthread_t thread;
    int has_thread, poller, stop, ready;
    uint32_t pause_us;  // After each round.
    struct sample_layout layout;
    struct sample_ring *rings;
    size_t ring_count;
    struct filter_hooks hooks;
    struct sample_ring hooks_ring;
    // The filter fills one buffer while its reader has the other.
    uint8_t *filling, *taken;
    size_t filled_bytes, taken_bytes;
    int has_woken_reader, has_seen_32_bits;
    uint64_t complete_ns;  // Samples that were in the rings at this time have left them.
    struct code_map map;
    struct young young;
    struct short_copies short_copies;
};

// What cardprof_take_samples returns.
struct output {
    const uint8_t *data;
    uint64_t size, complete_ns, has_seen_32_bits;
};

static int has_room(const struct filter *filter) {
    return filter->filled_bytes + LARGEST_RECORD <= OUTPUT_BYTES;
}

// Returns whether the next record lies within the ring's data, and fits the output once filtered.
static int is_sound(const struct filter *filter, const struct sample_ring *source) {
    struct words record = next_record(&source->ring);
    uint64_t length = length_of(record), chain = filter->layout.chain;
    if (!length || 8 * length > source->head - source->ring.position) return 0;
    if (header_of(record).type != PERF_RECORD_SAMPLE) return 8 * length < LARGEST_RECORD;
    if (!chain) return length > filter->layout.task + 1;
    uint64_t entries = word(record, chain);
    return length > chain && entries < length - chain && 8 * (chain + 1 + entries) < LARGEST_RECORD;
}

// Drops the rest of a ring. An empty sample takes its place, which the host counts as damaged.
static void drop_rest(struct filter *filter, struct sample_ring *source) {
    struct perf_event_header empty = {.type = PERF_RECORD_SAMPLE, .size = sizeof empty};
    memcpy(filter->filling + filter->filled_bytes, &empty, sizeof empty);
    filter->filled_bytes += sizeof empty;
    source->ring.position = source->head;
    __atomic_store_n(&source->ring.page->data_tail, source->head, __ATOMIC_RELEASE);
}

// Returns whether a record is the program's, and not replaced by another.
static int is_kept(struct filter *filter, const struct sample_ring *source, struct words record) {
    if (header_of(record).type != PERF_RECORD_SAMPLE) return !source->is_of_cpu;
    if (source->is_of_cpu) return keeps_cpu_sample(&filter->young, record, filter->layout.task);
    return source == &filter->hooks_ring || keeps_inherited_sample(&filter->young, record, filter->layout.task);
}

// Writes what stays of a record to `out`, and returns its end.
static uint64_t *write_record(struct filter *filter, struct words record, uint64_t *out) {
    if (header_of(record).type != PERF_RECORD_SAMPLE || !filter->layout.chain) {
        for (unsigned i = 0; i < length_of(record); i++) *out++ = word(record, i);
        return out;
    }
    struct copy copy = {0};
    uint64_t *end = keep_sample(&filter->map, filter->layout, record, out, &copy);
    filter->has_seen_32_bits |= copy.abi == PERF_SAMPLE_REGS_ABI_32;
    if (copy.early_end)
        count_short_copy(&filter->short_copies, word(record, filter->layout.task) >> 32, copy.early_end);
    return filter->hooks.context ? filter->hooks.amend(filter->hooks.context, record, out, end) : end;
}

static void apply_change(struct filter *filter) {
    follow_change(&filter->young, &filter->map.changes[filter->map.first_change]);
    apply_oldest_change(&filter->map);
}

// Moves a ring's records to the output, up to the first sample of that time or later.
// Returns whether none is left.
static int empty_ring(struct filter *filter, struct sample_ring *source, uint64_t before) {
    struct ring *ring = &source->ring;
    while (ring->position < source->head && has_room(filter)) {
        if (!is_sound(filter, source)) {
            drop_rest(filter, source);
            break;
        }
        struct words record = next_record(ring);
        if (header_of(record).type == PERF_RECORD_SAMPLE && word(record, filter->layout.task + 1) >= before) break;
        uint64_t *out = (uint64_t *)(filter->filling + filter->filled_bytes);
        if (is_kept(filter, source, record)) out = write_record(filter, record, out);
        filter->filled_bytes = (uint8_t *)out - filter->filling;
        ring->position += 8 * length_of(record);
        __atomic_store_n(&ring->page->data_tail, ring->position, __ATOMIC_RELEASE);
    }
    return ring->position == source->head;
}

// Filters the samples that are in the rings, each against the code of its own time.
//
// A mapping is published before any sample in it, so the side band is read after the heads. A change
// that was known before the heads were read has no older sample still to come.
static void do_round(struct filter *filter) {
    struct code_map *map = &filter->map;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    read_changes(map);
    uint64_t settled = newest_change_time(map);
    for (size_t i = 0; i < filter->ring_count; i++)
        filter->rings[i].head = head_of(&filter->rings[i].ring);
    if (filter->hooks.context) {
        filter->hooks.fill_ring(filter->hooks.context);
        filter->hooks_ring.head = head_of(&filter->hooks_ring.ring);
    }
    read_changes(map);
    notice_gaps(&filter->young, map);
    while (has_room(filter)) {
        uint64_t change_time = oldest_change_time(map);
        int are_empty = 1;
        for (size_t i = 0; i < filter->ring_count; i++)
            are_empty &= empty_ring(filter, &filter->rings[i], change_time);
        are_empty &= empty_ring(filter, &filter->hooks_ring, change_time);
        if (are_empty && change_time > settled) {
            filter->complete_ns = now.tv_sec * 1000000000ull + now.tv_nsec;
            break;
        }
        if (change_time == UINT64_MAX) break;
        apply_change(filter);
    }
    // With a full output the rings fill up too, and Linux counts the losses. The map must go on.
    while (!has_room(filter) && oldest_change_time(map) <= settled) apply_change(filter);
    steer_cpu_events(&filter->young);
    if (filter->filled_bytes >= WAKE_BYTES && !filter->has_woken_reader)
        filter->has_woken_reader = !eventfd_write(filter->ready, 1);
}

// Asks for short slices, with which Linux 6.12 and later let this thread preempt a busy one. It
// takes no real-time priority, with which a fault here would starve the whole card.
static void hurry(void) {
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t niceness;
        uint32_t priority;
        uint64_t runtime_ns, deadline_ns, period_ns;
    } wish = {.size = sizeof wish, .policy = SCHED_OTHER, .runtime_ns = SHORTEST_SLICE_NS};
    wish.niceness = getpriority(PRIO_PROCESS, 0);
    syscall(SYS_sched_setattr, 0, &wish, 0);
}

static void *run(void *argument) {
    struct filter *filter = argument;
    hurry();
    for (;;) {
        struct epoll_event events[16];
        int count = epoll_wait(filter->poller, events, 16, LONGEST_WAIT_MS);
        for (int i = 0; i < count; i++)
            if (events[i].data.fd == filter->stop) return NULL;
        pthread_mutex_lock(&filter->lock);
        do_round(filter);
        pthread_mutex_unlock(&filter->lock);
        if (count > 0 && filter->pause_us) usleep(filter->pause_us);
    }
}

static int watch(struct filter *filter, int descriptor) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.fd = descriptor};
    return !epoll_ctl(filter->poller, EPOLL_CTL_ADD, descriptor, &event);
}

static uint8_t *new_output(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    uint8_t *memory = mmap(NULL, OUTPUT_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (memory == MAP_FAILED) return NULL;
    madvise(memory, OUTPUT_BYTES, MADV_NOHUGEPAGE);
    return memory;
}

EXPORT void cardprof_free_filter(struct filter *filter) {
    if (filter->has_thread) {
        eventfd_write(filter->stop, 1);
        pthread_join(filter->thread, NULL);
    }
    close(filter->poller), close(filter->stop);
    if (filter->filling) munmap(filter->filling, OUTPUT_BYTES);
    if (filter->taken) munmap(filter->taken, OUTPUT_BYTES);
    free_code_map(&filter->map);
    free_young(&filter->young);
    free(filter->rings);
    free(filter);
}

// Starts a filter, or returns NULL and sets errno. `side_band` lists the first page of each of
// those rings. The eventfd `ready` is written to when much output waits, and the pipe `short_copies`
// as short_copies.h says. If `chain_field` is 0, samples are passed on whole.
EXPORT struct filter *cardprof_new_filter(void *const *side_band, size_t count, uint32_t task_field,
                                          uint32_t chain_field, int ready, int short_copies,
                                          uint32_t pause_us) {
    struct filter *filter = calloc(1, sizeof *filter);
    if (!filter) return NULL;
    pthread_mutexattr_t inheriting;
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    if (pthread_mutex_init(&filter->lock, &inheriting)) pthread_mutex_init(&filter->lock, NULL);
    filter->layout = (struct sample_layout){task_field, chain_field};
    filter->poller = epoll_create1(EPOLL_CLOEXEC), filter->stop = eventfd(0, EFD_CLOEXEC);
    filter->ready = ready, filter->short_copies.pipe = short_copies, filter->pause_us = pause_us;
    filter->filling = new_output(), filter->taken = new_output();
    filter->map.rings = calloc(count + 1, sizeof *filter->map.rings);
    if (filter->filling && filter->taken && filter->map.rings && watch(filter, filter->stop)) {
        for (size_t i = 0; i < count; i++) filter->map.rings[i] = ring_at(side_band[i]);
        filter->map.ring_count = count;
        errno = pthread_create(&filter->thread, NULL, run, filter);
        if ((filter->has_thread = !errno)) return filter;
    }
    int cause = errno;
    cardprof_free_filter(filter);
    errno = cause;
    return NULL;
}

// Makes the filter the reader of a ring, which must outlive it. Returns 0 and sets errno on failure.
// `cpu_event` is -1, or the event of a whole CPU that writes to the ring. Such rings are added last.
EXPORT int cardprof_filter_ring(struct filter *filter, void *page, int descriptor, int cpu_event) {
    pthread_mutex_lock(&filter->lock);
    struct sample_ring *rings = realloc(filter->rings, (filter->ring_count + 1) * sizeof *rings);
    if (rings) {
        rings[filter->ring_count++] = (struct sample_ring){.ring = ring_at(page), .is_of_cpu = cpu_event >= 0};
        filter->rings = rings;
    }
    int is_added = rings && (cpu_event < 0 || add_cpu_event(&filter->young, cpu_event));
    pthread_mutex_unlock(&filter->lock);
    return is_added && watch(filter, descriptor);
}

// Says that the CPUs' events stand in for the samples with this id. Returns 0 if memory ran out.
EXPORT int cardprof_add_inherited_id(struct filter *filter, uint64_t id) {
    pthread_mutex_lock(&filter->lock);
    int is_added = add_inherited_id(&filter->young, id);
    pthread_mutex_unlock(&filter->lock);
    return is_added;
}

// `clock_shift_ns` is how far this process's clock is ahead of the samples'.
EXPORT void cardprof_start_cpu_events(struct filter *filter, int64_t clock_shift_ns) {
    pthread_mutex_lock(&filter->lock);
    filter->young.clock_shift_ns = clock_shift_ns;
    start_cpu_events(&filter->young);
    pthread_mutex_unlock(&filter->lock);
}

EXPORT void cardprof_stop_cpu_events(struct filter *filter) {
    pthread_mutex_lock(&filter->lock);
    stop_cpu_events(&filter->young);
    pthread_mutex_unlock(&filter->lock);
}

// Sets the filter's hooks. With no context it has none, and then uses the old ones no more.
EXPORT void cardprof_set_hooks(struct filter *filter, const struct filter_hooks *hooks) {
    pthread_mutex_lock(&filter->lock);
    filter->hooks = *hooks;
    filter->hooks_ring = (struct sample_ring){0};
    if (hooks->context) filter->hooks_ring.ring = ring_at(hooks->page);
    pthread_mutex_unlock(&filter->lock);
}

// Hands over the records so far, which stay valid until the next call.
// If `is_last`, they include all that are in the rings now, as far as they fit.
EXPORT void cardprof_take_samples(struct filter *filter, int is_last, struct output *output) {
    uint8_t *empty = filter->taken;
    if (filter->taken_bytes > 2 * WAKE_BYTES)
        madvise(empty + 2 * WAKE_BYTES, OUTPUT_BYTES - 2 * WAKE_BYTES, MADV_DONTNEED);
    pthread_mutex_lock(&filter->lock);
    if (is_last) do_round(filter);
    filter->taken = filter->filling, filter->taken_bytes = filter->filled_bytes;
    filter->filling = empty, filter->filled_bytes = 0;
    filter->has_woken_reader = 0;
    *output = (struct output){filter->taken, filter->taken_bytes, filter->complete_ns,
                              filter->has_seen_32_bits};
    pthread_mutex_unlock(&filter->lock);
}

EXPORT size_t cardprof_keep_stack(struct filter *filter, uint32_t pid, uint64_t register_mask,
                                  const uint64_t *registers, const uint8_t *stack, size_t size,
                                  uint8_t *out) {
    struct copy copy = {
        .abi = PERF_SAMPLE_REGS_ABI_64,
        .register_mask = register_mask,
        .registers = {registers, 0, UINT64_MAX},
        .stack = {(const uint64_t *)stack, 0, UINT64_MAX},
        .stack_words = size / 8 < MOST_COPIED_WORDS ? size / 8 : MOST_COPIED_WORDS,
    };
    pthread_mutex_lock(&filter->lock);
    do_round(filter);
    uint64_t *end = keep_stack(&filter->map, process_of(&filter->map, pid), &copy, (uint64_t *)out);
    pthread_mutex_unlock(&filter->lock);
    return (uint8_t *)end - out;
}

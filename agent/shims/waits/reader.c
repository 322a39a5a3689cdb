// The reader: a thread of the agent that looks at the program now and then, and reads the stack of
// each wait that it finds under way, once. agent/waits/reader.py drives it.
//
// It looks at random times, so it cannot keep step with the program. Whether a wait is read then
// depends on its length and its thread, but not on its stack. The host's estimates rely on that.
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "blocked.h"
#include "clock.h"
#include "due.h"
#include "interpreters.h"
#include "memory.h"
#include "ring/filter.h"

#define MEAN_INTERVAL_NS 4000000
// Reads may take one part in so many of the time, and this much at once. Those of a thread that
// calls a device's API are always made.
#define COST_RATIO 50
#define BURST_NS 50000000
#define MOST_TRIES 3
#define MOST_FAVOURED 256
#define MOST_REFUSED 1024
#define OUTPUT_BYTES (8 << 20)  // Only pages that are written take memory.
#define LARGEST_RECORD (64 << 10)

struct reader {
    pthread_mutex_t lock;  // Guards all that follows the descriptor.
    pthread_t thread;
    int stop;
    struct filter *filter;
    struct due due;
    uint32_t favoured[MOST_FAVOURED], refused[MOST_REFUSED];  // Tids, and pids.
    size_t favoured_count, refused_count;
    int64_t allowance_ns;
    uint64_t looked_ns;
    unsigned short random[3];
    uint8_t *filling, *taken;
    size_t filled_bytes;
    uint64_t stack[MOST_COPIED_WORDS];
    struct interpreters python;
    uint8_t taken_descriptions[DESCRIPTION_BYTES];
};

// What cardprof_take_reads returns.
struct reads {
    const uint8_t *data, *descriptions;
    const uint32_t *refused;
    uint64_t size, described_bytes, refused_count, has_missed;
};

int64_t clock_shift_ns;

static int is_among(const uint32_t *numbers, size_t count, uint32_t number) {
    while (count--)
        if (numbers[count] == number) return 1;
    return 0;
}

static void note_refusal(struct reader *reader, uint32_t pid) {
    if (reader->refused_count < MOST_REFUSED && !is_among(reader->refused, reader->refused_count, pid))
        reader->refused[reader->refused_count++] = pid;
}

static uint32_t clamped(int64_t value) {
    return value < 0 ? 0 : value > UINT32_MAX ? UINT32_MAX : value;
}

// Returns whether a wait for a futex is one for the GIL. That lies in Python's runtime structure,
// and is the only thing there that is waited for with a timeout.
static int is_global_lock(const struct interpreter *process, const struct blocked *thread) {
    return thread->timeout_ns != NO_TIMEOUT &&
           thread->arguments[0] - process->symbols.runtime < process->symbols.runtime_size;
}

// Starts the next record, which has no stack yet.
static struct read_record *new_record(struct reader *reader, const struct due_thread *due,
                                      uint64_t start_ns) {
    struct read_record *record = (void *)(reader->filling + reader->filled_bytes);
    uint64_t end_ns = now_ns();
    *record = (struct read_record){
        .header = {PERF_RECORD_SAMPLE, PERF_RECORD_MISC_USER | READ_SAMPLE, sizeof *record},
        .pid = due->pid,
        .tid = due->tid,
        .end_ns = end_ns,
        .duration_ns = clamped(end_ns - start_ns),
    };
    return record;
}

static void end_record(struct reader *reader, struct read_record *record,
                       const struct interpreter *process, size_t frame_count) {
    if (frame_count)
        python_append_trailer(record, reader->python.frames, frame_count, process->symbols.evaluator);
    reader->filled_bytes += record->header.size;
}

// Reads a thread that may be blocked, and writes its record if it is. `state` is its Python state.
static enum finding read_blocked(struct reader *reader, const struct due_thread *due,
                                 struct interpreter *process, uint64_t state) {
    uint64_t start_ns = now_ns();
    struct blocked thread = {.pid = due->pid, .tid = due->tid};
    enum finding finding = find_call(&thread);
    if (finding != FOUND_BLOCKED) return finding;
    ssize_t size = read_memory(due->tid, thread.stack_pointer, reader->stack, sizeof reader->stack);
    if (size < 0) return errno == EPERM ? FOUND_REFUSED : FOUND_GONE;
    find_cause(&thread, due->state == STATE_BLOCKED ? start_ns - due->since_ns : 0);
    size_t frame_count = state ? read_frames(&reader->python, process, due->tid, state) : 0;
    if (process && thread.cause == CAUSE_LOCK && is_global_lock(process, &thread))
        thread.cause = CAUSE_GIL;

    struct read_record *record = new_record(reader, due, start_ns);
    record->counter = thread.counter, record->cause = thread.cause;
    record->deadline_us = clamped(thread.timeout_ns / 1000 - record->duration_ns / 1000);
    uint64_t registers[] = {thread.stack_pointer, thread.counter};
    record->header.size +=
        cardprof_keep_stack(reader->filter, due->pid, 1ull << SP_REGISTER | 1ull << PC_REGISTER,
                            registers, (uint8_t *)reader->stack, size, (uint8_t *)(record + 1));
    end_record(reader, record, process, frame_count);
    return FOUND_BLOCKED;
}

// Reads the Python frames of a thread that runs on meanwhile. A read that it spoilt is repeated.
static void read_running(struct reader *reader, const struct due_thread *due,
                         struct interpreter *process, uint64_t state) {
    uint64_t start_ns = now_ns();
    size_t count = 0;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        count = read_frames(&reader->python, process, due->tid, state);
        if (!count || reader->python.frames[count - 1].key != PYTHON_UNREADABLE) break;
    }
    if (!count) return;
    struct read_record *record = new_record(reader, due, start_ns);
    record->cause = CAUSE_RUNNING;
    memset(record + 1, 0, sizeof(struct sparse_stack));
    record->header.size += sizeof(struct sparse_stack);
    end_record(reader, record, process, count);
}

// Reads a thread, and marks it as done unless it is to be read again.
static void read_thread(struct reader *reader, struct due_thread *due, struct interpreter *process) {
    uint64_t state = 0;
    if (process && !find_thread_state(&reader->python, process, due->tid, due->since_ns, &state)) return;
    enum finding finding = FOUND_RUNNING;
    if (due->state != STATE_RUNNABLE) finding = read_blocked(reader, due, process, state);
    if (finding == FOUND_REFUSED) note_refusal(reader, due->pid);
    due->state = STATE_DONE;
    if (finding == FOUND_RUNNING && state && process->is_read_running) {
        read_running(reader, due, process, state);
        due->state = STATE_RUNNABLE;
    }
}

// Reads the threads that are due. It starts at a random one, since it may not get to all.
static void look(struct reader *reader) {
    struct due *due = &reader->due;
    update_due(due);
    uint64_t time_ns = now_ns();
    reader->allowance_ns += (time_ns - reader->looked_ns) / COST_RATIO;
    if (reader->allowance_ns > BURST_NS) reader->allowance_ns = BURST_NS;
    reader->looked_ns = time_ns;
    size_t first = nrand48(reader->random);
    for (size_t i = 0; i < due->count && reader->filled_bytes + LARGEST_RECORD <= OUTPUT_BYTES; i++) {
        struct due_thread *thread = &due->threads[(first + i) % due->count];
        int is_favoured = is_among(reader->favoured, reader->favoured_count, thread->tid);
        if (!is_favoured && reader->allowance_ns <= 0) continue;
        struct interpreter *process = interpreter_of(&reader->python, thread->pid);
        if (thread->state == STATE_RUNNABLE && !(process && process->is_read_running)) {
            thread->state = STATE_DONE;
            continue;
        }
        uint64_t used_ns = time_on(CLOCK_THREAD_CPUTIME_ID);
        read_thread(reader, thread, process);
        if (!is_favoured) reader->allowance_ns -= time_on(CLOCK_THREAD_CPUTIME_ID) - used_ns;
    }
}

static void *run(void *argument) {
    struct reader *reader = argument;
    for (;;) {
        pthread_mutex_lock(&reader->lock);
        look(reader);
        struct timespec pause = {0, MEAN_INTERVAL_NS * (0.25 + 1.5 * erand48(reader->random))};
        pthread_mutex_unlock(&reader->lock);
        if (ppoll(&(struct pollfd){reader->stop, POLLIN, 0}, 1, &pause, NULL) > 0) return NULL;
    }
}

static void release(struct reader *reader) {
    if (reader->stop >= 0) close(reader->stop);
    while (reader->python.first) forget_interpreter(&reader->python, reader->python.first->pid);
    free(reader->due.rings), free(reader->due.threads), free(reader->filling), free(reader->taken);
    free(reader);
}

// Starts a reader, or returns NULL. `switches` lists the first page of each of those rings. They
// and the filter must outlive it.
EXPORT struct reader *cardprof_new_reader(void *const *switches, size_t count, struct filter *filter,
                                          int64_t shift_ns) {
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader) return NULL;
    pthread_mutex_init(&reader->lock, NULL);
    reader->stop = eventfd(0, EFD_CLOEXEC);
    reader->filter = filter, clock_shift_ns = shift_ns;
    reader->filling = malloc(OUTPUT_BYTES), reader->taken = malloc(OUTPUT_BYTES);
    reader->due.rings = calloc(count, sizeof *reader->due.rings);
    reader->looked_ns = now_ns(), reader->allowance_ns = BURST_NS;
    memcpy(reader->random, &reader->looked_ns, sizeof reader->random);
    if (reader->stop >= 0 && reader->filling && reader->taken && reader->due.rings) {
        for (size_t i = 0; i < count; i++) {
            reader->due.rings[i] = ring_at(switches[i]);
            reader->due.rings[i].position = head_of(&reader->due.rings[i]);
        }
        reader->due.ring_count = count;
        if (!pthread_create(&reader->thread, NULL, run, reader)) return reader;
    }
    release(reader);
    return NULL;
}

EXPORT void cardprof_free_reader(struct reader *reader) {
    eventfd_write(reader->stop, 1);
    pthread_join(reader->thread, NULL);
    release(reader);
}

// Makes threads due whose latest switch the reader has not seen.
EXPORT void cardprof_read_threads(struct reader *reader, uint32_t pid, const uint32_t *tids,
                                  size_t count) {
    pthread_mutex_lock(&reader->lock);
    for (size_t i = 0; i < count; i++)
        add_due(&reader->due, (struct due_thread){0, pid, tids[i], STATE_UNKNOWN});
    pthread_mutex_unlock(&reader->lock);
}

// Tells the reader of a process's CPython. If `symbols` is NULL, the process no longer has one.
EXPORT void cardprof_set_interpreter(struct reader *reader, uint32_t pid,
                                     const struct python_interpreter *symbols, int has_own_tids,
                                     int is_read_running) {
    pthread_mutex_lock(&reader->lock);
    forget_interpreter(&reader->python, pid);
    struct interpreter *process = symbols ? malloc(sizeof *process) : NULL;
    if (process) {
        *process = (struct interpreter){.next = reader->python.first, .pid = pid, .symbols = *symbols,
                                        .has_own_tids = has_own_tids, .is_read_running = is_read_running};
        reader->python.first = process;
    }
    pthread_mutex_unlock(&reader->lock);
}

// Replaces the list of threads that are read at any cost.
EXPORT void cardprof_favour_threads(struct reader *reader, const uint32_t *tids, size_t count) {
    pthread_mutex_lock(&reader->lock);
    reader->favoured_count = count < MOST_FAVOURED ? count : MOST_FAVOURED;
    memcpy(reader->favoured, tids, reader->favoured_count * sizeof *tids);
    pthread_mutex_unlock(&reader->lock);
}

// Hands over the records so far, which stay valid until the next call.
EXPORT void cardprof_take_reads(struct reader *reader, struct reads *reads) {
    pthread_mutex_lock(&reader->lock);
    uint8_t *full = reader->filling;
    memcpy(reader->taken_descriptions, reader->python.descriptions, reader->python.described_bytes);
    *reads = (struct reads){full, reader->taken_descriptions, reader->refused, reader->filled_bytes,
                            reader->python.described_bytes, reader->refused_count,
                            reader->due.has_missed};
    reader->filling = reader->taken, reader->taken = full;
    reader->filled_bytes = reader->python.described_bytes = reader->due.has_missed = 0;
    pthread_mutex_unlock(&reader->lock);
}

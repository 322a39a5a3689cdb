// The reader: a thread of the agent that looks at the program now and then, and reads the stack of
// each wait that it finds under way, once. agent/waits/reader.py drives it.
//
// It looks at random times, so it cannot keep step with the program. Whether a wait is read then
// depends on its length and its thread, but not on its stack. The host's estimates rely on that.
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "clock.h"
#include "reading.h"

#define MEAN_INTERVAL_NS 4000000
// The reads of the favoured threads, and those of the others, may each take one part in so many of
// the time, and this much at once.
#define COST_RATIO 50
#define BURST_NS 50000000
#define MOST_FAVOURED 256
#define MOST_REFUSED 1024
#define OUTPUT_BYTES (8 << 20)  // Only pages that are written take memory.

struct favoured {
    size_t count;
    uint32_t tids[MOST_FAVOURED];
};

struct output {
    size_t record_bytes, described_bytes;
    uint8_t records[OUTPUT_BYTES], descriptions[DESCRIPTION_BYTES];
};

// What the reader shares with the agent's other threads. A program can make a read slow, and those
// threads must not wait, so the lock is never held during one.
struct mailbox {
    pthread_mutex_t lock;
    struct due due;                     // Threads to add to the reader's list.
    struct interpreter *changes, **end;  // Oldest first. One without a version is a removal.
    struct favoured favoured;
    struct output *filling, *taken;
    uint32_t refused[MOST_REFUSED];  // Pids.
    size_t refused_count;
};

struct reader {
    struct mailbox shared;
    pthread_t thread;
    int stop;
    struct due due;
    struct favoured favoured;
    int64_t allowances_ns[2];  // By whether a thread is favoured.
    uint64_t looked_ns;
    unsigned short random[3];
    struct reading reading;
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

static void take_mail(struct reader *reader) {
    struct mailbox *shared = &reader->shared;
    struct interpreters *python = &reader->reading.python;
    pthread_mutex_lock(&shared->lock);
    while (shared->due.count) add_due(&reader->due, shared->due.threads[--shared->due.count]);
    shared->due.has_missed |= reader->due.has_missed, reader->due.has_missed = 0;
    for (struct interpreter *change; (change = shared->changes);) {
        shared->changes = change->next;
        forget_interpreter(python, change->pid);
        if (change->symbols.version)
            change->next = python->first, python->first = change;
        else
            free(change);
    }
    shared->end = &shared->changes;
    reader->favoured = shared->favoured;
    pthread_mutex_unlock(&shared->lock);
}

// Hands on the outcome of a read. The host finds a wait whose record had no room as not read.
static void post(struct reader *reader, uint32_t pid, int was_allowed) {
    struct mailbox *shared = &reader->shared;
    struct reading *reading = &reader->reading;
    size_t described_bytes = reading->python.described_bytes;
    pthread_mutex_lock(&shared->lock);
    struct output *out = shared->filling;
    if (described_bytes <= DESCRIPTION_BYTES - out->described_bytes) {
        memcpy(out->descriptions + out->described_bytes, reading->python.descriptions, described_bytes);
        out->described_bytes += described_bytes, reading->python.described_bytes = 0;
    }
    if (reading->record_bytes <= OUTPUT_BYTES - out->record_bytes) {
        memcpy(out->records + out->record_bytes, reading->record, reading->record_bytes);
        out->record_bytes += reading->record_bytes;
    }
    if (!was_allowed && shared->refused_count < MOST_REFUSED &&
        !is_among(shared->refused, shared->refused_count, pid))
        shared->refused[shared->refused_count++] = pid;
    pthread_mutex_unlock(&shared->lock);
}

// Reads the threads that are due. It starts at a random one, since it may not get to all.
static void look(struct reader *reader) {
    struct due *due = &reader->due;
    take_mail(reader);
    update_due(due);
    uint64_t time_ns = now_ns();
    for (int64_t *left_ns = reader->allowances_ns; left_ns < reader->allowances_ns + 2; left_ns++)
        if ((*left_ns += (time_ns - reader->looked_ns) / COST_RATIO) > BURST_NS) *left_ns = BURST_NS;
    reader->looked_ns = time_ns;
    size_t first = nrand48(reader->random);
    for (size_t i = 0; i < due->count; i++) {
        struct due_thread *thread = &due->threads[(first + i) % due->count];
        int is_favoured = is_among(reader->favoured.tids, reader->favoured.count, thread->tid);
        if (reader->allowances_ns[is_favoured] <= 0) continue;
        struct interpreter *process = interpreter_of(&reader->reading.python, thread->pid);
        if (thread->state == STATE_RUNNABLE && !(process && process->is_read_running)) {
            thread->state = STATE_DONE;
            continue;
        }
        uint64_t used_ns = time_on(CLOCK_THREAD_CPUTIME_ID);
        post(reader, thread->pid, read_thread(&reader->reading, thread, process));
        reader->allowances_ns[is_favoured] -= time_on(CLOCK_THREAD_CPUTIME_ID) - used_ns;
    }
}

static void *run(void *argument) {
    struct reader *reader = argument;
    for (;;) {
        look(reader);
        struct timespec pause = {0, MEAN_INTERVAL_NS * (0.25 + 1.5 * erand48(reader->random))};
        if (ppoll(&(struct pollfd){reader->stop, POLLIN, 0}, 1, &pause, NULL) > 0) return NULL;
    }
}

static void release(struct reader *reader) {
    struct interpreters *python = &reader->reading.python;
    if (reader->stop >= 0) close(reader->stop);
    take_mail(reader);
    while (python->first) forget_interpreter(python, python->first->pid);
    free(reader->shared.due.threads), free(reader->shared.filling), free(reader->shared.taken);
    free(reader->due.rings), free(reader->due.threads), free(reader);
}

// Starts a reader, or returns NULL. `switches` lists the first page of each of those rings. They
// and the filter must outlive it.
EXPORT struct reader *cardprof_new_reader(void *const *switches, size_t count, struct filter *filter,
                                          int64_t shift_ns) {
    struct reader *reader = calloc(1, sizeof *reader);
    if (!reader) return NULL;
    struct mailbox *shared = &reader->shared;
    pthread_mutex_init(&shared->lock, NULL);
    shared->end = &shared->changes;
    shared->filling = calloc(1, sizeof(struct output)), shared->taken = calloc(1, sizeof(struct output));
    reader->stop = eventfd(0, EFD_CLOEXEC);
    reader->reading.filter = filter, clock_shift_ns = shift_ns;
    reader->due.rings = calloc(count, sizeof *reader->due.rings);
    reader->looked_ns = now_ns(), reader->allowances_ns[0] = reader->allowances_ns[1] = BURST_NS;
    memcpy(reader->random, &reader->looked_ns, sizeof reader->random);
    if (reader->stop >= 0 && shared->filling && shared->taken && reader->due.rings) {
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

// Makes threads due whose latest switch the reader may not have seen.
EXPORT void cardprof_read_threads(struct reader *reader, uint32_t pid, const uint32_t *tids,
                                  size_t count) {
    uint64_t time_ns = now_ns();
    pthread_mutex_lock(&reader->shared.lock);
    for (size_t i = 0; i < count; i++)
        add_due(&reader->shared.due, (struct due_thread){time_ns, pid, tids[i], STATE_UNKNOWN});
    pthread_mutex_unlock(&reader->shared.lock);
}

// Tells the reader of a process's CPython. If `symbols` is NULL, the process no longer has one.
EXPORT void cardprof_set_interpreter(struct reader *reader, uint32_t pid,
                                     const struct python_interpreter *symbols, int has_own_tids,
                                     int is_read_running) {
    struct interpreter *change = calloc(1, sizeof *change);
    if (!change) return;
    change->pid = pid, change->has_own_tids = has_own_tids, change->is_read_running = is_read_running;
    if (symbols) change->symbols = *symbols;
    pthread_mutex_lock(&reader->shared.lock);
    *reader->shared.end = change, reader->shared.end = &change->next;
    pthread_mutex_unlock(&reader->shared.lock);
}

// Replaces the list of threads whose reads do not compete with those of the others.
EXPORT void cardprof_favour_threads(struct reader *reader, const uint32_t *tids, size_t count) {
    struct favoured *favoured = &reader->shared.favoured;
    pthread_mutex_lock(&reader->shared.lock);
    favoured->count = count < MOST_FAVOURED ? count : MOST_FAVOURED;
    memcpy(favoured->tids, tids, favoured->count * sizeof *tids);
    pthread_mutex_unlock(&reader->shared.lock);
}

// Hands over the records so far, which stay valid until the next call.
EXPORT void cardprof_take_reads(struct reader *reader, struct reads *reads) {
    struct mailbox *shared = &reader->shared;
    pthread_mutex_lock(&shared->lock);
    struct output *full = shared->filling;
    *reads = (struct reads){full->records, full->descriptions, shared->refused, full->record_bytes,
                            full->described_bytes, shared->refused_count, shared->due.has_missed};
    shared->filling = shared->taken, shared->taken = full;
    shared->filling->record_bytes = shared->filling->described_bytes = shared->due.has_missed = 0;
    pthread_mutex_unlock(&shared->lock);
}

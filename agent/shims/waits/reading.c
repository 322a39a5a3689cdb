#include "reading.h"

#include <errno.h>

#include "clock.h"
#include "memory.h"

#define MOST_TRIES 3

static uint32_t clamped(int64_t value) {
    return value < 0 ? 0 : value > UINT32_MAX ? UINT32_MAX : value;
}

// Returns whether a wait for a futex is one for the GIL. That lies in Python's runtime structure,
// and is the only thing there that is waited for with a timeout.
static int is_global_lock(const struct interpreter *process, const struct blocked *thread) {
    return thread->timeout_ns != NO_TIMEOUT &&
           thread->arguments[0] - process->symbols.runtime < process->symbols.runtime_size;
}

// Starts the record, which has no stack yet.
static struct read_record *new_record(struct reading *reading, const struct due_thread *due,
                                      uint64_t start_ns) {
    struct read_record *record = (void *)reading->record;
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

static void end_record(struct reading *reading, struct read_record *record,
                       const struct interpreter *process, size_t frame_count) {
    if (frame_count)
        python_append_trailer(record, reading->python.frames, frame_count, process->symbols.evaluator);
    reading->record_bytes = record->header.size;
}

// Reads a thread that may be blocked, and writes its record if it is. `state` is its Python state.
static enum finding read_blocked(struct reading *reading, const struct due_thread *due,
                                 struct interpreter *process, uint64_t state) {
    uint64_t start_ns = now_ns();
    struct blocked thread = {.pid = due->pid, .tid = due->tid};
    enum finding finding = find_call(&thread);
    if (finding != FOUND_BLOCKED) return finding;
    ssize_t size = read_memory(due->tid, thread.stack_pointer, reading->stack, sizeof reading->stack);
    if (size < 0) return errno == EPERM ? FOUND_REFUSED : FOUND_GONE;
    find_cause(&thread, due->state == STATE_BLOCKED ? start_ns - due->since_ns : 0);
    size_t frame_count = state ? read_frames(&reading->python, process, due->tid, state) : 0;
    if (process && thread.cause == CAUSE_LOCK && is_global_lock(process, &thread))
        thread.cause = CAUSE_GIL;

    struct read_record *record = new_record(reading, due, start_ns);
    record->counter = thread.counter, record->cause = thread.cause;
    record->deadline_us = clamped(thread.timeout_ns / 1000 - record->duration_ns / 1000);
    uint64_t registers[] = {thread.stack_pointer, thread.counter};
    record->header.size +=
        cardprof_keep_stack(reading->filter, due->pid, 1ull << SP_REGISTER | 1ull << PC_REGISTER,
                            registers, (uint8_t *)reading->stack, size, (uint8_t *)(record + 1));
    end_record(reading, record, process, frame_count);
    return FOUND_BLOCKED;
}

// Reads the Python frames of a thread that runs on meanwhile. A read that it spoilt is repeated.
static void read_running(struct reading *reading, const struct due_thread *due,
                         struct interpreter *process, uint64_t state) {
    uint64_t start_ns = now_ns();
    size_t count = 0;
    for (int tries = 0; tries < MOST_TRIES; tries++) {
        count = read_frames(&reading->python, process, due->tid, state);
        if (!count || reading->python.frames[count - 1].key != PYTHON_UNREADABLE) break;
    }
    if (!count) return;
    struct read_record *record = new_record(reading, due, start_ns);
    record->cause = CAUSE_RUNNING;
    memset(record + 1, 0, sizeof(struct sparse_stack));
    record->header.size += sizeof(struct sparse_stack);
    end_record(reading, record, process, count);
}

int read_thread(struct reading *reading, struct due_thread *due, struct interpreter *process) {
    uint64_t state = 0;
    reading->record_bytes = 0;
    if (process && !find_thread_state(&reading->python, process, due->tid, due->since_ns, &state))
        return 1;
    enum finding finding = FOUND_RUNNING;
    if (due->state != STATE_RUNNABLE) finding = read_blocked(reading, due, process, state);
    due->state = STATE_DONE;
    if (finding == FOUND_RUNNING && state && process->is_read_running) {
        read_running(reading, due, process, state);
        due->state = STATE_RUNNABLE;
    }
    return finding != FOUND_REFUSED;
}

#include "due.h"

#include <stdlib.h>

#define MOST_ENTRIES (1 << 18)
#define SMALLEST_RECORD 24  // A header, and the task and the time with which every record ends.

void add_due(struct due *due, struct due_thread thread) {
    if (due->count == due->capacity) {
        size_t capacity = 2 * due->capacity + 256;
        void *grown = capacity > MOST_ENTRIES ? NULL : realloc(due->threads, capacity * sizeof thread);
        if (!grown) {
            due->has_missed = 1;
            return;
        }
        due->threads = grown, due->capacity = capacity;
    }
    due->threads[due->count++] = thread;
}

// Linux may overwrite what the other reader has taken. A record that is garbled by that costs at
// most a needless read, since the host checks each read against the switches that were stored.
static void follow(struct due *due, struct ring *ring) {
    uint64_t head = head_of(ring);
    while (ring->position < head && head - ring->position <= ring->size) {
        struct words record = next_record(ring);
        struct perf_event_header header = header_of(record);
        if (header.size < SMALLEST_RECORD || header.size % 8) break;
        ring->position += header.size;
        uint64_t task = word(record, header.size / 8 - 2), time = word(record, header.size / 8 - 1);
        struct due_thread thread = {time, task, task >> 32, STATE_RUNNABLE};
        int leaving = header.misc & (PERF_RECORD_MISC_SWITCH_OUT | PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
        if (header.type == PERF_RECORD_EXIT) {
            thread.state = STATE_DONE;
        } else if (header.type != PERF_RECORD_SWITCH && header.type != PERF_RECORD_SWITCH_CPU_WIDE) {
            due->has_missed |= header.type == PERF_RECORD_LOST;
            continue;
        } else if (leaving == PERF_RECORD_MISC_SWITCH_OUT) {
            thread.state = STATE_BLOCKED;
        }
        if (!thread.tid) continue;  // The idle task.
        // A thread's switches often follow each other, and only its last one counts.
        struct due_thread *last = due->count ? &due->threads[due->count - 1] : NULL;
        if (last && last->tid == thread.tid && last->since_ns <= time)
            *last = thread;
        else
            add_due(due, thread);
    }
    due->has_missed |= ring->position != head;
    ring->position = head;
}

static int by_thread_and_time(const void *first, const void *second) {
    const struct due_thread *a = first, *b = second;
    if (a->tid != b->tid) return a->tid < b->tid ? -1 : 1;
    return (a->since_ns > b->since_ns) - (a->since_ns < b->since_ns);
}

void update_due(struct due *due) {
    for (size_t i = 0; i < due->ring_count; i++) follow(due, &due->rings[i]);
    if (!due->count) return;
    qsort(due->threads, due->count, sizeof *due->threads, by_thread_and_time);
    size_t kept = 0;
    for (size_t i = 0; i < due->count; i++) {
        struct due_thread thread = due->threads[i];
        int is_latest = i + 1 == due->count || due->threads[i + 1].tid != thread.tid;
        if (is_latest && thread.state != STATE_DONE) due->threads[kept++] = thread;
    }
    due->count = kept;
}

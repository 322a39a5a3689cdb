// Holds each command's event until its times are known.
//
// They are read on the program's own threads, before a call tells it that the command has ended.
// A callback would race with the program's exit, and would delay the runtime's workers.
#include <pthread.h>
#include <stdlib.h>

#include "shim.h"

// A program that never waits still has its commands collected.
#define ENQUEUES_A_SWEEP 32

struct pending {
    struct pending *previous, *next;
    struct queue *queue;
    word event, opening;
    int is_shared, is_taken;  // The thread that has taken it is the only one that may unlink it.
    struct trace_command command;
};

size_t pending_count;
// Every queue that has a pending command, and those that had one until lately. A server may make a
// queue for each request, so the others must cost nothing.
static struct queue *busy_queues;

static void list_queue(struct queue *queue) {
    queue->previous = NULL, queue->next = busy_queues, queue->is_listed = 1;
    if (busy_queues) busy_queues->previous = queue;
    busy_queues = queue;
}

// No thread can be sweeping an empty queue, since one gives up the lock only with a command taken.
static void unlist_queue(struct queue *queue) {
    *(queue->previous ? &queue->previous->next : &busy_queues) = queue->next;
    if (queue->next) queue->next->previous = queue->previous;
    queue->is_listed = 0;
}

SELDOM static int32_t start_after_opening(struct pending *pending) {
    uint64_t *times = pending->command.device_ns, opened = 0;
    int32_t error =
        ASK_FOR(clGetEventProfilingInfo, times[0], pending->opening, OCL_PROFILING_COMMAND_QUEUED)
            ?: ASK_FOR(clGetEventProfilingInfo, opened, pending->opening, OCL_PROFILING_COMMAND_END);
    if (opened && opened < times[2]) times[2] = opened;
    return error;
}

static int record_if_ended(struct pending *pending) {
    struct trace_command *command = &pending->command;
    uint64_t *times = command->device_ns;
    int32_t error =
        ASK_FOR(clGetEventProfilingInfo, times[3], pending->event, OCL_PROFILING_COMMAND_END);
    if (error || !times[3]) {
        int32_t state = 0;
        ASK_FOR(clGetEventInfo, state, pending->event, OCL_EVENT_COMMAND_EXECUTION_STATUS);
        if (state > 0) return 0;
        error = state
                    ?: ASK_FOR(clGetEventProfilingInfo, times[3], pending->event,
                               OCL_PROFILING_COMMAND_END);
    }
    for (int i = 0; i < 3 && !error; i++)
        error = ASK_FOR(clGetEventProfilingInfo, times[i], pending->event,
                        OCL_PROFILING_COMMAND_QUEUED + i);
    if (pending->opening && !error) error = start_after_opening(pending);
    command->status = error, command->seen_ns = monotonic_ns();
    trace_command(command);
    return 1;
}

// Needs the lock, and gives it up meanwhile. An ended command moves to `ended`.
static int try_one(struct pending *pending, struct pending **following, struct pending **ended) {
    int has_ended = 0;
    if (!pending->is_taken) {
        pending->is_taken = 1;
        objects_unlock();
        has_ended = record_if_ended(pending);
        objects_lock();
        pending->is_taken = 0;
    }
    *following = pending->next;
    if (!has_ended) return pending->is_taken;
    *(pending->previous ? &pending->previous->next : &pending->queue->first) = pending->next;
    *(pending->next ? &pending->next->previous : &pending->queue->last) = pending->previous;
    if (pending->is_shared) object_remove(OBJECT_EVENT, pending->event);
    __atomic_store_n(&pending_count, pending_count - 1, __ATOMIC_RELAXED);
    pending->next = *ended, *ended = pending;
    return 1;
}

static void sweep(struct queue *queue, int is_thorough, struct pending **ended) {
    for (struct pending *pending = queue->first; pending;)
        if (!try_one(pending, &pending, ended) && !(is_thorough && queue->is_out_of_order)) break;
}

static void release_events(word event, word opening) {
    ASK(clReleaseEvent, event);
    if (opening) ASK(clReleaseEvent, opening);
}

static void unlock_and_release(struct pending *ended) {
    objects_unlock();
    for (struct pending *pending; (pending = ended); free(pending)) {
        ended = pending->next;
        release_events(pending->event, pending->opening);
    }
}

static void collect(struct queue *thorough, int all_thorough) {
    if (!__atomic_load_n(&pending_count, __ATOMIC_RELAXED)) return;
    struct pending *ended = NULL;
    objects_lock();
    for (struct queue *queue = busy_queues; queue; queue = queue->next) {
        if (queue->first)
            sweep(queue, all_thorough || queue == thorough, &ended);
        else
            unlist_queue(queue);
    }
    unlock_and_release(ended);
}

void pending_collect(struct queue *queue) { collect(queue, 0); }
static void collect_at_exit(void) { collect(NULL, 1); }

void pending_collect_event(word event) {
    if (!__atomic_load_n(&pending_count, __ATOMIC_RELAXED)) return;
    struct pending *ended = NULL, *following;
    objects_lock();
    struct note *note = object_find(OBJECT_EVENT, event);
    if (note) try_one((struct pending *)note->first, &following, &ended);
    unlock_and_release(ended);
}

// Registered this late so that it runs before the runtime's own exit handlers.
static void register_exit(void) { atexit(collect_at_exit); }

int pending_add(struct queue *queue, word event, int is_shared, word opening,
                const struct trace_command *command) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_exit);
    struct pending *pending = malloc(sizeof *pending), *ended = NULL;
    if (!pending) return release_events(event, opening), 0;
    objects_lock();
    *pending = (struct pending){queue->last, NULL, queue, event, opening, is_shared, 0, *command};
    *(queue->last ? &queue->last->next : &queue->first) = pending;
    queue->last = pending;
    if (!queue->is_listed) list_queue(queue);
    if (is_shared) object_put(OBJECT_EVENT, event, (struct note){(word)pending, 0});
    __atomic_store_n(&pending_count, pending_count + 1, __ATOMIC_RELAXED);
    if (++queue->enqueued % ENQUEUES_A_SWEEP == 0 && queue->first != pending)
        sweep(queue, 0, &ended);
    unlock_and_release(ended);
    return 1;
}

void after_collecting(struct call *call) {
    pending_collect(NULL);
    pass_on(call);
}

void collect_and_get_queue_info(struct call *call) {
    pending_collect(NULL);
    get_queue_info(call);
}

void get_profiling_info_and_collect(struct call *call) {
    get_profiling_info(call);
    if (!call->status) pending_collect_event(call->a[0]);
}

void finish(struct call *call) {
    call->stack = stack_of_call(call_name(call->number));
    pass_on(call);
    if (!call->status) pending_collect(queue_of(call->a[0]));
}

void wait_for_events(struct call *call) {
    call->stack = stack_of_call(call_name(call->number));
    pass_on(call);
    const word *events = (const word *)call->a[1];
    for (uint32_t i = 0; !call->status && i < (uint32_t)call->a[0]; i++)
        pending_collect_event(events[i]);
    pending_collect(NULL);
}

void get_event_info(struct call *call) {
    uint32_t what = call->a[1], *value = (uint32_t *)call->a[3];
    if (what == OCL_EVENT_REFERENCE_COUNT) pending_collect_event(call->a[0]);
    pass_on(call);
    if (call->status || !value) return;
    if (what == OCL_EVENT_COMMAND_EXECUTION_STATUS && (int32_t)*value <= 0) {
        pending_collect_event(call->a[0]);
        pending_collect(NULL);
    } else if (what == OCL_EVENT_REFERENCE_COUNT) {
        objects_lock();
        *value -= *value > 1 && object_find(OBJECT_EVENT, call->a[0]);
        objects_unlock();
    }
}

// The parent's commands are the parent's to record.
static void after_fork_in_child(void) {
    for (struct queue *queue = busy_queues; queue; queue = queue->next) {
        for (struct pending *pending = queue->first; pending; pending = pending->next)
            object_remove(OBJECT_EVENT, pending->event);
        queue->first = queue->last = NULL;
    }
    pending_count = 0;
}

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

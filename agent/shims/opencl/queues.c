// Turns profiling on for every queue, and hides that from a program that did not ask for it.
#include <stdlib.h>
#include <string.h>

#include "shim.h"

#define MAX_PROPERTY_WORDS 64

static int any_is_hidden;

static struct queue *find(word handle) {
    static struct queue *latest;
    struct queue *queue = __atomic_load_n(&latest, __ATOMIC_ACQUIRE);
    if (queue && queue->handle == handle) return queue;
    objects_lock();
    struct note *note = object_find(OBJECT_QUEUE, handle);
    __atomic_store_n(&latest, queue = note ? (struct queue *)note->first : NULL, __ATOMIC_RELEASE);
    objects_unlock();
    return queue;
}

SELDOM static struct queue *describe(word handle) {
    static uint32_t queue_count, device_count;
    word device = 0, properties = 0;
    if (ASK_FOR(clGetCommandQueueInfo, device, handle, OCL_QUEUE_DEVICE)) return NULL;
    ASK_FOR(clGetCommandQueueInfo, properties, handle, OCL_QUEUE_PROPERTIES);
    size_t size;
    char *text = ask_whole(AT_clGetDeviceInfo, device, 0, OCL_DEVICE_NAME, &size);
    text_id device_name = name_id(text);
    int on_llvmpipe = is_llvmpipe(device, text);
    free(text);

    objects_lock();
    struct note *note = object_find(OBJECT_QUEUE, handle);
    struct queue *queue = note ? (struct queue *)note->first : allocate_apart(sizeof *queue);
    if (queue) {
        if (!note) {
            object_put(OBJECT_QUEUE, handle, (struct note){(word)queue, 0});
            queue->handle = handle;
        }
        note = object_find(OBJECT_DEVICE, device);
        queue->device = note ? note->first : ++device_count;
        object_put(OBJECT_DEVICE, device, (struct note){queue->device, 0});
        queue->number = ++queue_count, queue->device_name = device_name;
        queue->is_out_of_order = properties & OCL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
        queue->is_llvmpipe = on_llvmpipe;
        free(queue->asked);
        queue->asked = NULL, queue->asked_size = queue->hides_profiling = 0;
    }
    objects_unlock();
    return queue;
}

// A queue that an extension made is first seen when it is used.
struct queue *queue_of(word handle) { return find(handle) ?: describe(handle); }

// Falls back on the program's own properties, so that any error is the one that it would have had.
static struct queue *create_with(struct call *call, word properties) {
    word asked = call->a[2];
    call->a[2] = properties;
    pass_on(call);
    int is_changed = properties != asked && call->result;
    if (properties != asked && !call->result) call->a[2] = asked, pass_on(call);
    struct queue *queue = call->result ? describe(call->result) : NULL;
    if (!queue || !is_changed) return NULL;
    queue->hides_profiling = any_is_hidden = 1;
    return queue;
}

void create_queue(struct call *call) { create_with(call, call->a[2] | OCL_QUEUE_PROFILING_ENABLE); }

void create_queue_with_properties(struct call *call) {
    const word *asked = (const word *)call->a[2];
    word changed[MAX_PROPERTY_WORDS + 3] = {0}, *bits = NULL;
    size_t count = 0;
    for (; asked && count < MAX_PROPERTY_WORDS && asked[count]; count += 2) {
        changed[count] = asked[count], changed[count + 1] = asked[count + 1];
        if (asked[count] == OCL_QUEUE_PROPERTIES) bits = &changed[count + 1];
    }
    if (!bits) changed[count] = OCL_QUEUE_PROPERTIES, bits = &changed[count + 1];
    int stays =
        count == MAX_PROPERTY_WORDS || *bits & (OCL_QUEUE_PROFILING_ENABLE | OCL_QUEUE_ON_DEVICE);
    *bits |= OCL_QUEUE_PROFILING_ENABLE;
    struct queue *queue = create_with(call, (word)(stays ? asked : changed));
    size_t size = (count + 1) * sizeof *asked;
    if (queue && asked && (queue->asked = malloc(size)))
        memcpy(queue->asked, asked, queue->asked_size = size);
}

void get_queue_info(struct call *call) {
    struct queue *queue = find(call->a[0]);
    uint32_t what = call->a[1];
    word room = call->a[2], *value = (word *)call->a[3], *size = (word *)call->a[4];
    int hides = queue && queue->hides_profiling;
    if (hides && what == OCL_QUEUE_PROPERTIES_ARRAY) call->a[2] = call->a[3] = 0;
    pass_on(call);
    if (!hides || call->status) return;
    if (what == OCL_QUEUE_PROPERTIES && value) *value &= ~(word)OCL_QUEUE_PROFILING_ENABLE;
    if (what != OCL_QUEUE_PROPERTIES_ARRAY) return;
    if (size) *size = queue->asked_size;
    if (value && room < queue->asked_size)
        call->result = call->status = OCL_INVALID_VALUE;
    else if (value && queue->asked)
        memcpy(value, queue->asked, queue->asked_size);
}

void get_profiling_info(struct call *call) {
    word handle = 0;
    if (any_is_hidden) ASK_FOR(clGetEventInfo, handle, call->a[0], OCL_EVENT_COMMAND_QUEUE);
    struct queue *queue = handle ? find(handle) : NULL;
    if (queue && queue->hides_profiling) {
        call->start_ns = call->end_ns = monotonic_ns();
        call->result = call->status = OCL_PROFILING_INFO_NOT_AVAILABLE;
        return;
    }
    pass_on(call);
}

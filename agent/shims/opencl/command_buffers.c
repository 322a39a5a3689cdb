// Traces the runs of command buffers (cl_khr_command_buffer).
//
// OpenCL has one event for a whole run, and none for the kernels in it. So a run is logged as one
// launch, whose name lists the kernels.
#include <stdio.h>
#include <stdlib.h>

#include "shim.h"

#define MOST_LISTED 8

struct command_buffer {
    word queue;
    uint32_t references, launches;
    int needs_opening;
    text_id name;  // Made at the first run, after which no kernel can be added.
    struct listed {
        const struct name *kernel;
        uint32_t launches;
    } listed[MOST_LISTED];
};

// Needs the lock.
static struct command_buffer *find(word handle) {
    struct note *note = object_find(OBJECT_COMMAND_BUFFER, handle);
    return note ? (struct command_buffer *)note->first : NULL;
}

void create_command_buffer(struct call *call) {
    pass_on(call);
    struct command_buffer *buffer = call->status ? NULL : malloc(sizeof *buffer);
    if (!buffer) return;
    word queue = *(const word *)call->a[1], device = 0;
    ASK_FOR(clGetCommandQueueInfo, device, queue, OCL_QUEUE_DEVICE);
    // PoCL's event for a run starts only when the run's last command has ended.
    *buffer =
        (struct command_buffer){.queue = queue, .references = 1, .needs_opening = is_pocl(device)};
    objects_lock();
    free(find(call->result));
    object_put(OBJECT_COMMAND_BUFFER, call->result, (struct note){(word)buffer, 0});
    objects_unlock();
}

void retain_command_buffer(struct call *call) {
    pass_on(call);
    objects_lock();
    struct command_buffer *buffer = find(call->a[0]);
    if (buffer && !call->status) buffer->references++;
    objects_unlock();
}

// The note goes first, since another thread may get the same handle as soon as this one is free.
void release_command_buffer(struct call *call) {
    objects_lock();
    struct command_buffer *buffer = find(call->a[0]);
    if (buffer && !--buffer->references) {
        object_remove(OBJECT_COMMAND_BUFFER, call->a[0]);
        free(buffer);
    }
    objects_unlock();
    after_collecting(call);
}

static void add_launch(struct command_buffer *buffer, const struct name *kernel) {
    buffer->launches++;
    for (struct listed *each = buffer->listed; kernel && each < buffer->listed + MOST_LISTED; each++)
        if (!each->kernel || each->kernel == kernel) {
            *each = (struct listed){kernel, each->launches + 1};
            return;
        }
}

void record_kernel(struct call *call) {
    pass_on(call);
    if (call->status) return;
    size_t size;
    char *text = ask_whole(AT_clGetKernelInfo, call->a[3], 0, OCL_KERNEL_FUNCTION_NAME, &size);
    const struct name *kernel = name_entry(text, SIZE_MAX);
    free(text);
    objects_lock();
    struct command_buffer *buffer = find(call->a[0]);
    if (buffer) add_launch(buffer, kernel);
    objects_unlock();
}

// Returns a name such as "[command buffer: 2 x heavy, light]".
static text_id name_of(const struct command_buffer *buffer) {
    char text[TRACE_MAX_NAME_BYTES];
    int size = sprintf(text, "[command buffer");
    uint32_t left = buffer->launches;
    for (int i = 0; i < MOST_LISTED && buffer->listed[i].kernel; i++) {
        const struct listed *each = &buffer->listed[i];
        size += sprintf(text + size, i ? ", " : ": ");
        if (each->launches > 1) size += sprintf(text + size, "%u x ", each->launches);
        size += sprintf(text + size, "%.400s", each->kernel->text);
        left -= each->launches;
    }
    sprintf(text + size, left ? " and %u more]" : "]", left);
    return name_id(text);
}

// Returns what is known of a buffer. One that another extension made has no kernels or queue.
static struct command_buffer described(word handle) {
    objects_lock();
    struct command_buffer *known = find(handle), unknown = {0}, *buffer = known ?: &unknown;
    if (!buffer->name) buffer->name = name_of(buffer);
    struct command_buffer copy = *buffer;
    objects_unlock();
    return copy;
}

void enqueue_command_buffer(struct call *call) {
    if (!trace_is_on()) return pass_on(call);
    struct command_buffer buffer = described(call->a[2]);
    const word *queues = (const word *)call->a[1];
    word handle = (uint32_t)call->a[0] && queues ? queues[0] : buffer.queue;
    word opening = 0, shims_event = 0, *event = (word *)call->a[5];
    uint64_t enqueued_ns = monotonic_ns();
    if (buffer.needs_opening)
        ASK(clEnqueueMarkerWithWaitList, handle, call->a[3], call->a[4], &opening);
    if (!event) call->a[5] = (word)&shims_event;
    pass_on(call);
    call->stack = stack_of_call(call_name(call->number));
    call->has_command = !call->status;
    word held = call->status ? 0 : event ? *event : shims_event;
    if (held && !handle) ASK_FOR(clGetEventInfo, handle, held, OCL_EVENT_COMMAND_QUEUE);
    struct queue *queue = held ? queue_of(handle) : NULL;
    if (!queue || (event && ASK(clRetainEvent, held))) {
        if (opening) ASK(clReleaseEvent, opening);
        return;
    }
    struct trace_command command = command_of(call, queue, KERNEL);
    command.name = buffer.name, command.enqueued_ns = enqueued_ns;
    command.size[0] = buffer.launches;
    pending_add(queue, held, event != NULL, opening, &command);
}

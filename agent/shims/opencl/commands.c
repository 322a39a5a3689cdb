// Describes each command that the program enqueues, and gets an event for it.
#include <stdlib.h>

#include "shim.h"

// Places among the call's arguments. 0, the queue's, stands for none.
static const struct shape {
    uint8_t purpose, event, blocking, bytes, region, image;
} shapes[CALL_COUNT] = {
    [AT_clEnqueueNDRangeKernel] = {KERNEL, .event = 8},
    [AT_clEnqueueTask] = {KERNEL, .event = 4},
    [AT_clEnqueueNativeKernel] = {KERNEL, .event = 9},
    [AT_clEnqueueReadBuffer] = {DEVICE_TO_HOST, .event = 8, .blocking = 2, .bytes = 4},
    [AT_clEnqueueReadBufferRect] = {DEVICE_TO_HOST, .event = 13, .blocking = 2, .region = 5},
    [AT_clEnqueueReadImage] = {DEVICE_TO_HOST, .event = 10, .blocking = 2, .region = 4, .image = 1},
    [AT_clEnqueueWriteBuffer] = {HOST_TO_DEVICE, .event = 8, .blocking = 2, .bytes = 4},
    [AT_clEnqueueWriteBufferRect] = {HOST_TO_DEVICE, .event = 13, .blocking = 2, .region = 5},
    [AT_clEnqueueWriteImage] = {HOST_TO_DEVICE, .event = 10, .blocking = 2, .region = 4,
                                .image = 1},
    [AT_clEnqueueCopyBuffer] = {DEVICE_TO_DEVICE, .event = 8, .bytes = 5},
    [AT_clEnqueueCopyBufferRect] = {DEVICE_TO_DEVICE, .event = 12, .region = 5},
    [AT_clEnqueueCopyImage] = {DEVICE_TO_DEVICE, .event = 8, .region = 5, .image = 1},
    [AT_clEnqueueCopyImageToBuffer] = {DEVICE_TO_DEVICE, .event = 8, .region = 4, .image = 1},
    [AT_clEnqueueCopyBufferToImage] = {DEVICE_TO_DEVICE, .event = 8, .region = 5, .image = 2},
    [AT_clEnqueueSVMMemcpy] = {SHARED_MEMORY, .event = 7, .blocking = 1, .bytes = 4},
    [AT_clEnqueueMemcpyINTEL] = {SHARED_MEMORY, .event = 7, .blocking = 1, .bytes = 4},
    [AT_clEnqueueFillBuffer] = {FILL, .event = 8, .bytes = 5},
    [AT_clEnqueueFillImage] = {FILL, .event = 7, .region = 4, .image = 1},
    [AT_clEnqueueSVMMemFill] = {FILL, .event = 7, .bytes = 4},
    [AT_clEnqueueMemFillINTEL] = {FILL, .event = 7, .bytes = 4},
    [AT_clEnqueueMemsetINTEL] = {FILL, .event = 6, .bytes = 3},
    [AT_clEnqueueMapBuffer] = {MAP, .event = 8, .blocking = 2, .bytes = 5},
    [AT_clEnqueueMapImage] = {MAP, .event = 10, .blocking = 2, .region = 5, .image = 1},
    [AT_clEnqueueSVMMap] = {MAP, .event = 7, .blocking = 1, .bytes = 4},
    [AT_clEnqueueUnmapMemObject] = {UNMAP, .event = 5},
    [AT_clEnqueueSVMUnmap] = {UNMAP, .event = 4},
    [AT_clEnqueueMigrateMemObjects] = {MIGRATE, .event = 6},
    [AT_clEnqueueSVMMigrateMem] = {MIGRATE, .event = 7},
    [AT_clEnqueueMarker] = {SYNCHRONISE, .event = 1},
    [AT_clEnqueueMarkerWithWaitList] = {SYNCHRONISE, .event = 3},
    [AT_clEnqueueBarrierWithWaitList] = {SYNCHRONISE, .event = 3},
};

int is_command(enum call_number number) { return shapes[number].purpose; }

static void log_preferred_multiple(const struct call *call, struct note kernel) {
    word device = 0;
    size_t multiple = 0;
    if (ASK_FOR(clGetCommandQueueInfo, device, call->a[0], OCL_QUEUE_DEVICE) ||
        ASK_FOR(clGetKernelWorkGroupInfo, multiple, call->a[1], device,
                OCL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE))
        return;
    trace_event((struct trace_event){EVENT_PROGRAM, PART_MULTIPLE, 0, kernel.first, call->end_ns,
                                     kernel.second, multiple, 0});
}

SELDOM static struct note note_kernel(const struct call *call) {
    word kernel = call->a[1];
    size_t size;
    char *name = ask_whole(AT_clGetKernelInfo, kernel, 0, OCL_KERNEL_FUNCTION_NAME, &size);
    struct note note = {name_id(name), 0};
    free(name);
    ASK_FOR(clGetKernelInfo, note.second, kernel, OCL_KERNEL_PROGRAM);
    log_kept_builds(note.second);
    log_preferred_multiple(call, note);
    note.first |= (word)trace_generation << 32;  // Above the name's number.
    objects_lock();
    object_put(OBJECT_KERNEL, kernel, note);
    objects_unlock();
    return note;
}

static struct note kernel_name_and_program(const struct call *call) {
    objects_lock();
    struct note *known = object_find(OBJECT_KERNEL, call->a[1]),
                note = known ? *known : (struct note){0, 0};
    objects_unlock();
    return note.first >> 32 == trace_generation ? note : note_kernel(call);
}

// The next kernel may get the same handle.
void release_kernel(struct call *call) {
    objects_lock();
    object_remove(OBJECT_KERNEL, call->a[0]);
    objects_unlock();
    pass_on(call);
}

static void describe_kernel(const struct call *call, struct trace_command *command) {
    command->dimensions = command->size[0] = 1;
    if (call->number == AT_clEnqueueNativeKernel) return;
    struct note kernel = kernel_name_and_program(call);
    command->name = kernel.first, command->program = kernel.second;
    if (call->number == AT_clEnqueueTask) return;
    const size_t *global = (const size_t *)call->a[4], *local = (const size_t *)call->a[5];
    command->dimensions = (uint32_t)call->a[2] < 3 ? call->a[2] : 3;
    for (int i = 0; i < command->dimensions; i++)
        command->size[i] = global ? global[i] : 0, command->local_size[i] = local ? local[i] : 0;
}

static uint64_t bytes_of(const struct call *call, const struct shape *shape) {
    const word *a = call->a, *region = (const word *)a[shape->region];
    uint64_t bytes = shape->bytes ? a[shape->bytes] : 0, each = 1;
    if (shape->image) ASK_FOR(clGetImageInfo, each, a[shape->image], OCL_IMAGE_ELEMENT_SIZE);
    if (shape->region && region) bytes = region[0] * region[1] * region[2] * each;
    if (call->number == AT_clEnqueueMigrateMemObjects)
        for (uint32_t i = 0; i < (uint32_t)a[1]; i++)
            bytes +=
                ASK_FOR(clGetMemObjectInfo, each, ((const word *)a[2])[i], OCL_MEM_SIZE) ? 0 : each;
    if (call->number == AT_clEnqueueSVMMigrateMem && a[3])
        for (uint32_t i = 0; i < (uint32_t)a[1]; i++) bytes += ((const word *)a[3])[i];
    return bytes;
}

// An unmapping names only the address, which may be mapped several times over.
static void follow_mapping(const struct call *call, struct trace_command *command) {
    word address = call->number == AT_clEnqueueSVMMap     ? call->a[3]
                   : call->number == AT_clEnqueueSVMUnmap ? call->a[1]
                   : command->purpose == MAP              ? call->result
                                                          : call->a[2];
    objects_lock();
    struct note *known = object_find(OBJECT_MAPPING, address);
    if (command->purpose == MAP) {
        object_put(OBJECT_MAPPING, address,
                   (struct note){command->size[0], known ? known->second + 1 : 1});
    } else if (known) {
        command->size[0] = known->first;
        if (!--known->second) object_remove(OBJECT_MAPPING, address);
    }
    objects_unlock();
}

struct trace_command command_of(const struct call *call, const struct queue *queue,
                                enum command_purpose purpose) {
    return (struct trace_command){
        .purpose = purpose,
        .name = call_name(call->number),
        .device_name = queue->device_name,
        .device = queue->device,
        .queue = queue->number,
        .tid = trace_tid(),
        .enqueued_ns = call->start_ns,
        .correlation = call->stack,
    };
}

__attribute__((flatten)) void enqueue(struct call *call) {
    const struct shape *shape = &shapes[call->number];
    word own_event = 0, *event = (word *)call->a[shape->event];
    // clEnqueueMarker must go on failing without an event.
    if (!event && call->number != AT_clEnqueueMarker) call->a[shape->event] = (word)&own_event;
    pass_on(call);
    call->stack = stack_of_call(call_name(call->number));  // The device is at work meanwhile.
    // The arguments are read only now that the runtime has found them valid.
    if (call->status) return;
    call->has_command = 1;
    if (call->number == AT_clEnqueueSVMFree) note_freed_shared(call);
    struct queue *queue = queue_of(call->a[0]);
    word held = event ? *event : own_event;
    if (!queue || !held || (event && ASK(clRetainEvent, held))) return;

    struct trace_command command = command_of(call, queue, shape->purpose);
    command.size[0] = bytes_of(call, shape);
    if (shape->purpose == KERNEL) describe_kernel(call, &command);
    if (queue->is_llvmpipe && shape->purpose == KERNEL && call->number != AT_clEnqueueNativeKernel)
        log_when_run(held, call->a[1], &command);
    if (shape->purpose == MAP || shape->purpose == UNMAP) follow_mapping(call, &command);
    int is_blocking = shape->blocking && (uint32_t)call->a[shape->blocking];
    if (pending_add(queue, held, event != NULL, 0, &command) && is_blocking) pending_collect(queue);
}

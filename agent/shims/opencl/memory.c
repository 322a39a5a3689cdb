// Logs when buffers, images and shared memory are allocated and released.
#include <stdlib.h>

#include "shim.h"

static void log_memory(enum command_purpose purpose, word handle, struct trace_command command) {
    command.purpose = purpose, command.size[1] = handle, command.tid = trace_tid();
    command.seen_ns = monotonic_ns(), command.enqueued_ns = command.enqueued_ns ?: command.seen_ns;
    trace_command(&command);
}

// The runtime calls this once no command uses the object either, and before it reuses the handle.
static void on_destroyed(word handle, void *unused) {
    (void)unused;
    log_memory(RELEASE, handle, (struct trace_command){0});
}

// Memory belongs to a context, which may have several devices. It is counted for the first.
static void log_allocation(struct call *call, uint64_t bytes) {
    size_t size = 0;
    word *devices = (word *)ask_whole(AT_clGetContextInfo, call->a[0], 0, OCL_CONTEXT_DEVICES, &size);
    char *name = devices && size ? ask_whole(AT_clGetDeviceInfo, *devices, 0, OCL_DEVICE_NAME, &size) : NULL;
    call->stack = stack_of_call(call_name(call->number));
    log_memory(ALLOCATE, call->result, (struct trace_command){
        .name = call_name(call->number), .device_name = name_id(name), .size = {bytes},
        .enqueued_ns = call->end_ns, .correlation = call->stack});
    free(devices), free(name);
}

void create_memory(struct call *call) {
    pass_on(call);
    word bytes = 0, parent = 0;
    if (!call->result || !trace_is_read()) return;
    ASK_FOR(clGetMemObjectInfo, parent, call->result, OCL_MEM_ASSOCIATED_MEMOBJECT);
    if (!parent && !ASK_FOR(clGetMemObjectInfo, bytes, call->result, OCL_MEM_SIZE) &&
        next[AT_clSetMemObjectDestructorCallback] &&
        !ASK(clSetMemObjectDestructorCallback, call->result, on_destroyed, NULL))
        log_allocation(call, bytes);
}

void allocate_shared(struct call *call) {
    pass_on(call);
    if (call->result && trace_is_read()) log_allocation(call, call->a[2]);
}

void free_shared(struct call *call) {
    log_memory(RELEASE, call->a[1], (struct trace_command){0});
    pass_on(call);
}

void note_freed_shared(const struct call *call) {
    // With a function of its own to free them, the program calls clSVMFree there.
    for (uint32_t i = 0; !call->a[3] && i < (uint32_t)call->a[1]; i++)
        log_memory(RELEASE, ((const word *)call->a[2])[i], (struct trace_command){0});
}

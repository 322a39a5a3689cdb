// Lends CUPTI buffers, and writes the kernels, copies and fills in them to the log.
#include "commands.h"

#include <stdio.h>
#include <stdlib.h>

#include "candidates.h"
#include "library.h"

// CUPTI gives a buffer back only when all its commands have ended. Small ones keep it flowing.
#define BUFFER_BYTES (256 << 10)
#define UUID_BYTES 16

static int buffers_lent, captures;
static uint32_t last_wanted;

static void write_command(struct trace_command *command, uint64_t start_ns, uint64_t end_ns) {
    if (!trace_is_on() && (int32_t)(command->correlation - last_wanted) > 0) return;
    command->seen_ns = monotonic_ns();
    command->device_ns[2] = start_ns, command->device_ns[3] = end_ns;
    command->status = start_ns && end_ns ? 0 : -1;
    trace_command(command);
}

static void set_size(struct trace_command *command, const uint32_t *grid, const uint32_t *block) {
    for (int i = 0; i < 3; i++) {
        command->size[i] = (uint64_t)grid[i] * block[i];
        command->local_size[i] = block[i];
        if (!i || command->size[i] > 1) command->dimensions = i + 1;
    }
}

void commands_write_measured(text_id name, uint32_t device, const struct nv_launch_size *size,
                             uint32_t correlation) {
    struct trace_command command = {.purpose = MEASURED, .name = name, .device = device,
                                    .seen_ns = monotonic_ns(), .correlation = correlation};
    set_size(&command, size->grid, size->block);
    trace_command(&command);
}

// A release is logged even while tracing is off, or the memory would seem to stay in use.
static void write_memory(const struct nv_memory *memory) {
    static const char *const names[] = {
        [NV_DEVICE_MEMORY] = "device", [NV_ARRAY] = "array", [NV_MANAGED] = "managed"};
    if (memory->memory < NV_DEVICE_MEMORY || memory->memory > NV_MANAGED) return;
    trace_command(&(struct trace_command){
        .purpose = memory->operation == NV_ALLOCATION ? ALLOCATE : RELEASE,
        .name = name_id(names[memory->memory]),
        .device = memory->device,
        .seen_ns = monotonic_ns(),
        .device_ns = {[2] = memory->time},
        .size = {memory->bytes, memory->address},
        .correlation = memory->correlation,
    });
}

static void write_kernel(const struct nv_kernel *kernel) {
    struct trace_command command = {
        .purpose = KERNEL,
        .name = name_id(kernel->name),
        .device = kernel->device,
        .queue = kernel->stream,
        .registers = kernel->registers,
        .shared_bytes = kernel->static_shared + kernel->dynamic_shared,
        .correlation = kernel->correlation,
    };
    set_size(&command, (const uint32_t *)kernel->grid, (const uint32_t *)kernel->block);
    candidates_note_run(kernel);
    write_command(&command, kernel->start, kernel->end);
}

static void write_transfer(const struct nv_transfer *transfer) {
    static const struct kind {
        enum command_purpose purpose;
        const char *name;
    } fill = {FILL, "memset"}, within = {DEVICE_TO_DEVICE, "memcpy DtoD"}, copies[256] = {
        [NV_HOST_TO_DEVICE] = {HOST_TO_DEVICE, "memcpy HtoD"},
        [NV_HOST_TO_ARRAY] = {HOST_TO_DEVICE, "memcpy HtoD"},
        [NV_DEVICE_TO_HOST] = {DEVICE_TO_HOST, "memcpy DtoH"},
        [NV_ARRAY_TO_HOST] = {DEVICE_TO_HOST, "memcpy DtoH"},
        [NV_HOST_TO_HOST] = {SHARED_MEMORY, "memcpy HtoH"},
        [NV_PEER_TO_PEER] = {DEVICE_TO_DEVICE, "memcpy PtoP"},
    };
    const struct kind *kind = transfer->kind == NV_MEMSET ? &fill : &copies[transfer->direction];
    if (!kind->name) kind = &within;
    struct trace_command command = {
        .purpose = kind->purpose,
        .name = name_id(kind->name),
        .device = transfer->device,
        .queue = transfer->stream,
        .size = {transfer->bytes},
        .correlation =
            transfer->kind == NV_PEER_COPY ? transfer->peer_correlation : transfer->correlation,
    };
    command.is_pageable = transfer->kind == NV_MEMCPY && (transfer->source_memory == NV_PAGEABLE ||
                                                          transfer->target_memory == NV_PAGEABLE);
    write_command(&command, transfer->start, transfer->end);
}

static void log_device(uint32_t number, const char *name, const uint8_t uuid[UUID_BYTES]) {
    char digits[2 * UUID_BYTES + 1];
    for (size_t i = 0; i < UUID_BYTES; i++) sprintf(digits + 2 * i, "%02x", uuid[i]);
    trace_event((struct trace_event){.kind = EVENT_DEVICE, .name = name_id(name),
                                     .monotonic_ns = monotonic_ns(), .value = number,
                                     .detail = name_id(digits)});
}

static void write_device(const struct nv_device *device) {
    log_device(device->id, device->name, device->uuid);
}

// CUPTI describes the devices only if it is there when the driver starts.
static void ask_driver_for_devices(void) {
    int (*get_name)(char *, int, int) = driver_function("cuDeviceGetName");
    int (*get_uuid)(void *, int) = driver_function("cuDeviceGetUuid");
    char name[256];
    uint8_t uuid[UUID_BYTES];
    for (int i = 0; get_name && get_uuid && !get_name(name, sizeof name, i) && !get_uuid(uuid, i); i++)
        log_device(i, name, uuid);
}

static void give_buffer(uint8_t **buffer, size_t *size, size_t *most_records) {
    *buffer = malloc(BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
    if (*buffer) __atomic_add_fetch(&buffers_lent, 1, __ATOMIC_SEQ_CST);
}

static void take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size, size_t used) {
    (void)size;
    for (const uint32_t *kind = NULL; used && !cupti.ActivityGetNextRecord(buffer, used, &kind);) {
        if (*kind == NV_CONCURRENT_KERNEL) write_kernel((const void *)kind);
        if (*kind == NV_MEMORY) write_memory((const void *)kind);
        if (*kind == NV_DEVICE) write_device((const void *)kind);
        if (*kind == NV_MEMCPY || *kind == NV_MEMSET || *kind == NV_PEER_COPY)
            write_transfer((const void *)kind);
    }
    if (buffer) __atomic_sub_fetch(&buffers_lent, 1, __ATOMIC_SEQ_CST);
    free(buffer);
    size_t dropped = 0;
    cupti.ActivityGetNumDroppedRecords(context, stream, &dropped);
    if (dropped) report_problem(PROBLEM_DROPPED, dropped, NULL);
}

uint32_t commands_attach(void) {
    // In the device's memory, the times of earlier kernels would be lost with a fault.
    cupti.ActivitySetAttribute(NV_ATTRIBUTE_HOST_PINNED, &(size_t){1}, &(uint8_t){1});
    return cupti.ActivityRegisterTimestampCallback(monotonic_ns)
               ?: cupti.ActivityRegisterCallbacks(give_buffer, take_buffer)
               ?: cupti.ActivityEnable(NV_MEMORY);
}

void commands_detach(void) { cupti.ActivityDisable(NV_MEMORY); }

void commands_note_capture(int change) {
    if (change > 0 || commands_are_captured()) __atomic_add_fetch(&captures, change, __ATOMIC_SEQ_CST);
}

int commands_are_captured(void) { return __atomic_load_n(&captures, __ATOMIC_SEQ_CST) > 0; }

uint32_t commands_time(int is_on) {
    static const uint32_t kinds[] = {NV_CONCURRENT_KERNEL, NV_MEMCPY, NV_PEER_COPY, NV_MEMSET};
    uint32_t status = 0;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds && !status; i++)
        status = (is_on ? cupti.ActivityEnable : cupti.ActivityDisable)(kinds[i]);
    return status;
}

uint32_t commands_switch(int is_on) {
    if (is_on && has_driver_started()) ask_driver_for_devices();
    return (is_on ? cupti.ActivityEnable : cupti.ActivityDisable)(NV_DEVICE) ?: commands_time(is_on);
}

void commands_want(uint32_t correlation) {
    uint32_t last = __atomic_load_n(&last_wanted, __ATOMIC_RELAXED);
    while ((int32_t)(correlation - last) > 0 &&
           !__atomic_compare_exchange_n(&last_wanted, &last, correlation, 1, __ATOMIC_RELAXED,
                                        __ATOMIC_RELAXED)) {
    }
}

int commands_flush(int is_forced) {
    return !cupti.ActivityFlushAll(is_forced ? NV_FLUSH_FORCED : 0) &&
           !__atomic_load_n(&buffers_lent, __ATOMIC_SEQ_CST);
}

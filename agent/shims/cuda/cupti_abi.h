// The part of CUPTI's ABI that the CUDA shim uses. tests/programs/cupti_abi_check.c compares it
// with NVIDIA's headers. Records only ever grow at their end, so each is declared as far as needed.
#pragma once
#include <stddef.h>
#include <stdint.h>

// CUDA 12.6 numbered its CUPTI 24, and 13.0 is 130001.
enum { NV_OLDEST_VERSION = 24, NV_FIRST_UNKNOWN_VERSION = 140000 };

enum { NV_OUT_OF_MEMORY = 8, NV_HARDWARE_BUSY = 26, NV_NOT_SUPPORTED = 27 };
enum { NV_MULTIPLE_SUBSCRIBERS = 39 };
enum { NV_UNKNOWN = 999 };
enum { NV_DRIVER_API = 1, NV_RUNTIME_API = 2, NV_RESOURCE = 3, NV_STATE = 6 };
enum { NV_CONTEXT_CREATED = 1, NV_CONTEXT_DESTROY_STARTING = 2, NV_MODULE_LOADED = 6 };
enum { NV_MODULE_PROFILED = 8 };
enum { NV_STATE_FATAL_ERROR = 1 };
enum { NV_API_ENTER = 0, NV_FLUSH_FORCED = 1, NV_ATTRIBUTE_HOST_PINNED = 8 };
enum { NV_MEMCPY = 1, NV_MEMSET = 2, NV_DEVICE = 8, NV_CONCURRENT_KERNEL = 10, NV_PEER_COPY = 22 };
enum {
    NV_HOST_TO_DEVICE = 1,
    NV_DEVICE_TO_HOST,
    NV_HOST_TO_ARRAY,
    NV_ARRAY_TO_HOST,
    NV_HOST_TO_HOST = 9,
    NV_PEER_TO_PEER,
};
enum { NV_MEMORY = 49, NV_ALLOCATION = 1 };
enum { NV_PAGEABLE = 1, NV_DEVICE_MEMORY = 3, NV_ARRAY, NV_MANAGED };
enum { NV_PC_PERIOD = 1, NV_PC_STALLS, NV_PC_SCRATCH, NV_PC_HARDWARE, NV_PC_MODE };
enum { NV_PC_BUFFER = 8, NV_PC_CONTINUOUS = 1, NV_STALL_NAME_BYTES = 128 };

struct nv_call {
    uint32_t site;
    const char *name;
    const void *parameters;
    const int32_t *status;
    const char *symbol;
    void *context;
    uint32_t context_id;
    uint64_t *kept;  // From the call's entry to its exit.
    uint32_t correlation;
};

struct nv_resource {
    void *context, *stream;
    const struct nv_module {
        uint32_t id;
        size_t size;
        const char *cubin;
    } *module;
};

struct nv_state {
    uint32_t status;
    const char *message;
};

struct nv_kernel {
    uint32_t kind;
    uint16_t caches, registers;
    uint32_t partitions[2];
    uint64_t start, end, completed;
    uint32_t device, context, stream;
    int32_t grid[3], block[3], static_shared, dynamic_shared;
    uint32_t local_memory[2], correlation;
    int64_t grid_id;
    const char *name;
    uint64_t unused[4], graph_node;
};

struct nv_memory {
    uint32_t kind, operation, memory, correlation;
    uint64_t address, bytes, time, caller;
    uint32_t process, device;
};

// Copies, fills, and copies between peers.
struct nv_transfer {
    uint32_t kind;
    uint8_t direction, source_memory, target_memory, flags;  // Not of fills.
    uint64_t bytes, start, end;
    uint32_t device, context, stream, correlation, peers[3], peer_correlation;
};

struct nv_device {
    uint32_t kind, flags;
    uint64_t memory[2];
    uint32_t limits[22], id, has_ecc;
    uint8_t uuid[16];
    const char *name;
};

struct nv_pc {
    size_t size;
    uint64_t cubin_crc, offset;
    uint32_t function_index, padding;
    const char *function;
    size_t stall_count;
    struct nv_stall {
        uint32_t index, samples;
    } *stalls;
    uint32_t correlation;
};

struct nv_pcs {
    size_t size, room;
    uint64_t taken, dropped;
    size_t count, remaining;
    uint64_t range;
    struct nv_pc *pcs;
    uint64_t without_address;
    uint8_t overflowed;
};

struct nv_pc_attribute {
    uint32_t type, status;
    uint64_t values[3];
};

// Every call of PC sampling takes this, as far as it has arguments.
struct nv_pc_request {
    size_t size;
    void *reserved, *context;
    uintptr_t arguments[3];
};

struct nv_crc_request {
    size_t size, cubin_size;
    const void *cubin;
    uint64_t crc;
};

struct nv_availability {
    size_t size;
    void *reserved;
    size_t device, image_size;
    void *image;
};

typedef void nv_callback(void *unused, uint32_t domain, uint32_t id, const void *data);
typedef void nv_give_buffer(uint8_t **buffer, size_t *size, size_t *most_records);
typedef void nv_take_buffer(void *context, uint32_t stream, uint8_t *buffer, size_t size,
                            size_t used);

// Each returns a status.
#define NV_FUNCTIONS(F)                                                      \
    F(GetVersion, uint32_t *)                                                \
    F(Subscribe, void **, nv_callback *, void *)                             \
    F(Unsubscribe, void *)                                                   \
    F(EnableCallback, uint32_t, void *, uint32_t, uint32_t)                  \
    F(GetCallbackName, uint32_t, uint32_t, const char **)                    \
    F(GetDeviceId, void *, uint32_t *)                                       \
    F(ActivityRegisterTimestampCallback, uint64_t (*)(void))                 \
    F(ActivityRegisterCallbacks, nv_give_buffer *, nv_take_buffer *)         \
    F(ActivitySetAttribute, uint32_t, size_t *, void *)                      \
    F(ActivityEnable, uint32_t)                                              \
    F(ActivityDisable, uint32_t)                                             \
    F(ActivityFlushAll, uint32_t)                                            \
    F(ActivityGetNextRecord, uint8_t *, size_t, const uint32_t **)           \
    F(ActivityGetNumDroppedRecords, void *, uint32_t, size_t *)              \
    F(ProfilerInitialize, struct nv_pc_request *)                            \
    F(PmSamplingGetCounterAvailability, struct nv_availability *)            \
    F(GetCubinCrc, struct nv_crc_request *)                                  \
    F(PCSamplingEnable, struct nv_pc_request *)                              \
    F(PCSamplingDisable, struct nv_pc_request *)                             \
    F(PCSamplingGetNumStallReasons, struct nv_pc_request *)                  \
    F(PCSamplingGetStallReasons, struct nv_pc_request *)                     \
    F(PCSamplingSetConfigurationAttribute, struct nv_pc_request *)           \
    F(PCSamplingGetData, struct nv_pc_request *)

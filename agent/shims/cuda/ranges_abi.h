// The part of CUPTI's range profiler, and of the driver's launches, that measuring kernels needs.
// tests/programs/cupti_abi_check.c compares it with NVIDIA's headers.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { NV_FOR_RANGES = 0, NV_AUTO_RANGE = 1, NV_USER_REPLAY = 3, NV_COOPERATIVE = 2 };

// Each function takes one of these, with as many bytes of arguments as the list below gives it.
struct nv_request {
    size_t size;
    void *reserved;
    uintptr_t arguments[10];
};

// The function's name, its struct's, and its bytes of arguments.
#define NV_RANGE_FUNCTIONS(F)                                                                   \
    F(ProfilerInitialize, Profiler_Initialize, 0)                                               \
    F(DeviceGetChipName, Device_GetChipName, 16)                                                \
    F(ProfilerHostInitialize, Profiler_Host_Initialize, 32)                                     \
    F(ProfilerHostDeinitialize, Profiler_Host_Deinitialize, 8)                                  \
    F(ProfilerHostConfigAddMetrics, Profiler_Host_ConfigAddMetrics, 24)                         \
    F(ProfilerHostGetConfigImageSize, Profiler_Host_GetConfigImageSize, 16)                     \
    F(ProfilerHostGetConfigImage, Profiler_Host_GetConfigImage, 24)                             \
    F(ProfilerHostEvaluateToGpuValues, Profiler_Host_EvaluateToGpuValues, 56)                   \
    F(RangeProfilerEnable, RangeProfiler_Enable, 16)                                            \
    F(RangeProfilerDisable, RangeProfiler_Disable, 8)                                           \
    F(RangeProfilerGetCounterDataSize, RangeProfiler_GetCounterDataSize, 48)                    \
    F(RangeProfilerCounterDataImageInitialize, RangeProfiler_CounterDataImage_Initialize, 24)   \
    F(RangeProfilerSetConfig, RangeProfiler_SetConfig, 74)                                      \
    F(RangeProfilerStart, RangeProfiler_Start, 8)                                               \
    F(RangeProfilerStop, RangeProfiler_Stop, 25)                                                \
    F(RangeProfilerDecodeData, RangeProfiler_DecodeData, 16)                                    \
    F(RangeProfilerGetCounterDataInfo, RangeProfiler_GetCounterDataInfo, 24)

struct nv_launch_size {
    uint32_t grid[3], block[3], shared_bytes;
};

// The parameters of cuLaunchKernel and cuLaunchCooperativeKernel.
struct nv_launch {
    void *function;
    struct nv_launch_size size;
};

// The first parameter of cuLaunchKernelEx points to this.
struct nv_launch_config {
    struct nv_launch_size size;
    void *stream;
    const struct nv_launch_attribute {
        uint32_t id, padding;
        int32_t value[16];
    } *attributes;
    uint32_t attribute_count;
};

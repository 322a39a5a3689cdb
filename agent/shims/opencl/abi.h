// The little of OpenCL's interface that the shim needs, so that building cardprof needs no Khronos
// header. tests/programs/opencl_abi_check.cpp compares it with the real ones.
//
// Every argument and result is an integer or a pointer, which x86-64 and arm64 pass in one register
// or stack word each. The upper half of a 32-bit argument is undefined.
#pragma once
#include <stdint.h>

typedef uintptr_t word;
typedef word (*opencl_function)(word, word, word, word, word, word, word, word, word, word, word, word, word, word);

#define MAX_ARGUMENTS 14
#define DISPATCH_ENTRIES 149

enum status_place { STATUS_RETURNED, STATUS_LAST, STATUS_NONE };

enum call_number {
#define CALL(place, name, count, status) AT_##name = place,
#include "calls.h"
#undef CALL
    // Extensions, which a program gets from clGetExtensionFunctionAddressForPlatform.
    AT_clEnqueueMemcpyINTEL = DISPATCH_ENTRIES,
    AT_clEnqueueMemFillINTEL,
    AT_clEnqueueMemsetINTEL,
    AT_clCreateCommandBufferKHR,
    AT_clRetainCommandBufferKHR,
    AT_clReleaseCommandBufferKHR,
    AT_clCommandNDRangeKernelKHR,
    AT_clEnqueueCommandBufferKHR,
    CALL_COUNT
};

#define OPENCL_CONSTANTS(X)                                                                     \
    X(PROFILING_INFO_NOT_AVAILABLE, -7) X(INVALID_VALUE, -30) X(INVALID_OPERATION, -59)         \
    X(BUILD_PROGRAM_FAILURE, -11) X(COMPILE_PROGRAM_FAILURE, -15) X(BUILD_ERROR, -2)            \
    X(BUILD_IN_PROGRESS, -3) X(PLATFORM_NAME, 0x902) X(DEVICE_NAME, 0x102B)                     \
    X(DEVICE_PLATFORM, 0x1031) X(QUEUE_DEVICE, 0x1091) X(QUEUE_PROPERTIES, 0x1093)              \
    X(QUEUE_PROPERTIES_ARRAY, 0x1098) X(QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1)                 \
    X(QUEUE_PROFILING_ENABLE, 2) X(QUEUE_ON_DEVICE, 4) X(IMAGE_ELEMENT_SIZE, 0x1111)            \
    X(MEM_SIZE, 0x1102) X(PROGRAM_DEVICES, 0x1163) X(PROGRAM_SOURCE, 0x1164)                    \
    X(PROGRAM_BINARY_SIZES, 0x1165) X(PROGRAM_BINARIES, 0x1166) X(PROGRAM_KERNEL_NAMES, 0x1168) \
    X(PROGRAM_BUILD_OPTIONS, 0x1182) X(CONTEXT_DEVICES, 0x1081)                                 \
    X(MEM_ASSOCIATED_MEMOBJECT, 0x1107) X(MEM_TYPE, 0x1100) X(MEM_OBJECT_BUFFER, 0x10F0)        \
    X(MEM_FLAGS, 0x1101) X(MEM_HOST_PTR, 0x1103) X(MEM_OFFSET, 0x1108)                          \
    X(MEM_READ_ONLY, 4) X(MEM_USE_HOST_PTR, 8)                                                  \
    X(MEM_READ_WRITE, 1) X(QUEUE_CONTEXT, 0x1090) X(PROGRAM_IL, 0x1169) X(KERNEL_NUM_ARGS, 0x1191) \
    X(PROGRAM_BUILD_STATUS, 0x1181) X(PROGRAM_BUILD_LOG, 0x1183) X(KERNEL_FUNCTION_NAME, 0x1190) \
    X(KERNEL_PROGRAM, 0x1194) X(EVENT_COMMAND_QUEUE, 0x11D0) X(EVENT_REFERENCE_COUNT, 0x11D2)   \
    X(EVENT_COMMAND_EXECUTION_STATUS, 0x11D3) X(PROFILING_COMMAND_QUEUED, 0x1280)               \
    X(PROFILING_COMMAND_END, 0x1283) X(LAYER_API_VERSION, 0x4240) X(LAYER_NAME, 0x4241)         \
    X(LAYER_API_VERSION_100, 100) X(SUBMITTED, 2) X(KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, 0x11B3)

enum {
#define X(name, value) OCL_##name = value,
    OPENCL_CONSTANTS(X)
#undef X
};

// ARGUMENTS_3(word) is "word a0, word a1, word a2", and ARGUMENTS_3() is "a0, a1, a2".
#define ARGUMENTS_0(type)
#define ARGUMENTS_1(type) type a0
#define ARGUMENTS_2(type) ARGUMENTS_1(type), type a1
#define ARGUMENTS_3(type) ARGUMENTS_2(type), type a2
#define ARGUMENTS_4(type) ARGUMENTS_3(type), type a3
#define ARGUMENTS_5(type) ARGUMENTS_4(type), type a4
#define ARGUMENTS_6(type) ARGUMENTS_5(type), type a5
#define ARGUMENTS_7(type) ARGUMENTS_6(type), type a6
#define ARGUMENTS_8(type) ARGUMENTS_7(type), type a7
#define ARGUMENTS_9(type) ARGUMENTS_8(type), type a8
#define ARGUMENTS_10(type) ARGUMENTS_9(type), type a9
#define ARGUMENTS_11(type) ARGUMENTS_10(type), type a10
#define ARGUMENTS_12(type) ARGUMENTS_11(type), type a11
#define ARGUMENTS_13(type) ARGUMENTS_12(type), type a12
#define ARGUMENTS_14(type) ARGUMENTS_13(type), type a13

// The caller removes the arguments, so a function never notices those that it does not take.
static inline word invoke(opencl_function function, const word *a) {
    return function(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12], a[13]);
}

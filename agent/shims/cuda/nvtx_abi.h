// The part of NVTX's ABI that the CUDA shim uses. tests/programs/cupti_abi_check.c compares it
// with NVIDIA's headers.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { NVX_CALLBACKS = 1, NVX_CORE = 1, NVX_CORE2 = 5 };
enum { NVX_ASCII = 1, NVX_UNICODE, NVX_REGISTERED };

struct nvx_attributes {
    uint16_t version, size;
    uint32_t looks[5];
    uint64_t payload;
    int32_t message_type;
    const void *message;
};

struct nvx_callbacks {
    size_t size;
    int (*get_table)(uint32_t module, void ****table, unsigned *size);
};

// Each function's module, its name there, and its place in that module's table.
#define NVX_FUNCTIONS(F)                \
    F(CORE, MarkEx, 1)                  \
    F(CORE, MarkA, 2)                   \
    F(CORE, MarkW, 3)                   \
    F(CORE, RangeStartEx, 4)            \
    F(CORE, RangeStartA, 5)             \
    F(CORE, RangeStartW, 6)             \
    F(CORE, RangeEnd, 7)                \
    F(CORE, RangePushEx, 8)             \
    F(CORE, RangePushA, 9)              \
    F(CORE, RangePushW, 10)             \
    F(CORE, RangePop, 11)               \
    F(CORE, NameOsThreadA, 14)          \
    F(CORE, NameOsThreadW, 15)          \
    F(CORE2, DomainMarkEx, 1)           \
    F(CORE2, DomainRangeStartEx, 2)     \
    F(CORE2, DomainRangeEnd, 3)         \
    F(CORE2, DomainRangePushEx, 4)      \
    F(CORE2, DomainRangePop, 5)         \
    F(CORE2, DomainRegisterStringA, 10) \
    F(CORE2, DomainRegisterStringW, 11) \
    F(CORE2, DomainCreateA, 12)         \
    F(CORE2, DomainCreateW, 13)

// The part of NVTX's ABI that the CUDA shim uses. tests/programs/cupti_abi_check.c compares it
// with NVIDIA's headers.
#pragma once
#include <stddef.h>
#include <stdint.h>

enum { NVX_CALLBACKS = 1, NVX_CORE = 1, NVX_CORE2 = 5 };
enum { NVX_ASCII = 1, NVX_UNICODE, NVX_REGISTERED };
enum { NVX_PAYLOADS = (int32_t)0xDFBD0009 };

struct nvx_payload {
    uint64_t schema;
    size_t size;
    const void *data;
};

struct nvx_attributes {
    uint16_t version, size;
    uint32_t looks[3];
    int32_t payload_type, payload_count;
    const struct nvx_payload *payloads;  // If the type is NVX_PAYLOADS.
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

// The rest is the extension for payloads.

enum { NVX_PAYLOAD_EXTENSION = 2, NVX_UNION_SCHEMA = 3 };
#define NVX_FIRST_GIVEN_ID (1ull << 32)  // The program may choose any lower number for a schema.
enum { NVX_HAS_NAME = 2, NVX_HAS_ENTRIES = 16, NVX_HAS_COUNT = 32, NVX_HAS_PACKING = 128 };
enum { NVX_HAS_ID = 256 };
// An entry's flags. RELATIVE, ARRAY and ROLE are masks.
enum { NVX_ENTRY_POINTER = 2, NVX_ENTRY_RELATIVE = 12 };
enum { NVX_ENTRY_ARRAY = 7 << 4, NVX_ENTRY_FIXED_ARRAY = 1 << 4 };
enum { NVX_ENTRY_TERMINATED_ARRAY = 2 << 4 };
enum { NVX_ENTRY_ROLE = 3 << 10, NVX_ENTRY_MESSAGE = 1 << 10 };
// An entry's type. The program gives the sizes of the basic ones.
enum { NVX_BASIC_TYPE_COUNT = 28, NVX_STRING = 75, NVX_STRING_UTF8, NVX_STRING_UTF32 = 78 };
enum { NVX_STRING_HANDLE = 80 };
// Bytes, numbers of a fixed width, categories, colours, ids, and the characters of strings.
static const struct {
    uint8_t type, size;
} nvx_sized_types[] = {{32, 1}, {33, 16}, {34, 16}, {42, 2}, {43, 4}, {44, 8}, {45, 16},
                       {50, 2}, {52, 4},  {68, 4},  {69, 4}, {70, 8}, {71, 4}, {72, 8},
                       {73, 4}, {74, 8},  {75, 1},  {76, 1}, {77, 2}, {78, 4}};

struct nvx_type {
    uint16_t size, alignment;
};

struct nvx_entry {
    uint64_t flags, type;
    const char *name, *description;
    uint64_t length, offset;
    const void *others[2];
};

struct nvx_schema {
    uint64_t fields;  // Which of the others are set.
    const char *name;
    uint64_t type, flags;
    const struct nvx_entry *entries;
    size_t count, size, packing;
    uint64_t id;
};

struct nvx_extension {
    uint16_t version, size, id, compatibility;
    size_t segment_count;
    struct nvx_segment {
        size_t id, count;
        void **functions;
    } *segments;
    void *get_exports;
    const struct nvx_type *types;
};

// Each function's name, and its place in the extension's first segment.
#define NVX_PAYLOAD_FUNCTIONS(F) \
    F(PayloadSchemaRegister, 0)  \
    F(MarkPayload, 2)            \
    F(RangePushPayload, 3)       \
    F(RangePopPayload, 4)        \
    F(RangeStartPayload, 5)      \
    F(RangeEndPayload, 6)        \
    F(DomainIsEnabled, 7)        \
    F(EventSubmit, 16)           \
    F(EventBatchSubmit, 17)

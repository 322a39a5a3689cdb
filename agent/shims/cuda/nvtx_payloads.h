// Finds the message of an NVTX event that carries it in a payload, which is a struct of the
// program's own. The program has described that struct in a schema.
#pragma once
#include "nvtx_abi.h"

// A text as NVTX gives it. `type` is NVX_ASCII, NVX_UNICODE, NVX_REGISTERED, or 0 for no text.
struct nvtx_message {
    int type;
    const void *text;
    size_t most;  // It ends after this many characters, or at a zero.
};

// Takes the sizes and alignments that the program's compiler gives the types of entries.
void payloads_set_types(const struct nvx_type *types);

// Remembers where the schema's payloads have their message, and returns its number, or else 0.
uint64_t payloads_register(uintptr_t domain, const struct nvx_schema *schema);

// Returns the first message among the payloads. Without one, it returns their schema's name.
struct nvtx_message payloads_message(uintptr_t domain, const struct nvx_payload *payloads,
                                     size_t count);

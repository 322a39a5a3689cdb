// Reads one PERF_RECORD_SAMPLE. Nothing in it is trusted.
#pragma once
#include "decoder.h"

struct sample {
    uint64_t ip, time, period, abi;
    uint32_t pid, tid, cpu, event;
    uint16_t mode;
    const uint8_t *chain, *registers, *stack;
    uint64_t chain_size, stack_size, register_mask;
    // In a sparse sample, `stack` has only the kept words. See agent/shims/ring/sparse.h.
    int is_sparse;
    const uint8_t *outer;
    uint64_t kept_count, outer_count;
};

static inline uint64_t word_at(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

// Returns the number of the event that has this sample id, or UINT32_MAX.
uint32_t event_of(const struct decoder *decoder, uint64_t id);
// Returns a guess at a sample's own address, without parsing it. It serves only to prefetch.
uint64_t likely_address(const struct decoder *decoder, const uint8_t *record);
// Fills `sample`, whose pointers lead into the record. Returns 0 if the record is malformed.
int parse_sample(const struct decoder *decoder, const uint8_t *record, struct sample *sample);

// Makes one plain call chain of a sample, wherever the recording has put its parts.
#pragma once
#include "fields.h"

#define MAX_CHAIN 1024  // More than the decoder keeps.

struct chain {
    uint64_t size, at[MAX_CHAIN];
    int had_unknown_marker, lacks_deferred_part;
};

// The user chains that Linux wrote after their samples, each under a thread and a cookie.
struct deferred_chains {
    struct table cookies;
    ARRAY(uint32_t) innermost;  // For each cookie, a frame's number plus one, or 0.
    struct table frames;        // Each is its caller's number plus one, or 0, and an address.
};

// Remembers the chain in a PERF_RECORD_CALLCHAIN_DEFERRED. Returns 0 if that is malformed.
int keep_deferred(struct deferred_chains *deferred, const uint8_t *record, uint16_t size);

// `branch_depth` is how many branch records the CPU has, or 0 if that is unknown.
void build_chain(const struct fields *sample, const struct deferred_chains *deferred,
                 uint64_t branch_depth, struct chain *chain);

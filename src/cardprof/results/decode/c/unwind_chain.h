// Checks a call chain, which Linux found by following frame pointers, against the unwind rules.
#pragma once
#include "unwind_rules.h"

// The frames of one sample, innermost first.
struct frames {
    struct frame *at;
    uint32_t count;
    int has_gap;
};

static inline int is_full(const struct frames *frames) { return frames->count + 2 > MAX_FRAMES; }

// Appends a frame, whose stack pointer is `top`, or 0 if that is not known.
static inline void add_frame(struct decoder *decoder, struct frames *frames, uint32_t space,
                             uint64_t address, uint64_t top) {
    decoder->frame_tops[frames->count] = top;
    frames->at[frames->count++] = (struct frame){.address = address, .space = space};
}

// Returns the address by which a frame with this rule is shown. A caller's is inside its call, but
// nothing called a signal's trampoline.
static inline uint64_t shown_address(const struct rule *rule, uint64_t counter, int is_return) {
    return is_return && !rule->is_signal_frame ? counter - 1 : counter;
}

// Returns whether an address with this before it may follow a call.
static inline int follows_call(enum call_kind call) {
    return call != NO_CALL && call != FUNCTION_START;
}

// Appends the mark that callers may be missing here.
static inline void add_gap(struct decoder *decoder, struct frames *frames) {
    if (frames->at[frames->count - 1].space != GAP_SPACE) add_frame(decoder, frames, GAP_SPACE, 0, 0);
    frames->has_gap = 1;
}

// Appends the callers of the last frame, which is in `space`, from a chain of return addresses.
// It marks where callers may be missing. Returns whether it reached the thread's entry.
int follow_chain(struct decoder *decoder, uint32_t space, const uint8_t *chain, size_t size,
                 struct frames *frames, int is_return);

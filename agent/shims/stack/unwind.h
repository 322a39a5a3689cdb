// Walks the calling thread's native stack.
#pragma once
#include <stddef.h>

#include "log/trace_log.h"
#include "rule.h"

#define MAX_NATIVE_FRAMES 1024
#define MOST_RULES 16384
#define RULE_INDEX_BITS 15

// It starts zeroed, and serves one walk at a time.
struct unwinder {
    // In the order in which they were learnt, so a caller's rule mostly follows its callee's, and a
    // walk touches little memory. The first and the last stay empty.
    _Alignas(64) struct known_rule {
        uintptr_t address;
        struct rule rule;
    } rules[MOST_RULES + 2];
    uint16_t index[1 << RULE_INDEX_BITS];  // A hash table of their numbers, at most half full.
    uint32_t rule_count;
    uint64_t version;
    // The outcome, innermost first.
    size_t count;
    enum stack_end end;
    // An address is within a call, or that of the instruction that a signal interrupted.
    uint64_t addresses[MAX_NATIVE_FRAMES], stack_pointers[MAX_NATIVE_FRAMES];
};

// Lists the callers' frames, without the shim's, and without the innermost if they are a
// go-between's. It never faults, but changes errno.
void unwind(struct unwinder *unwinder);

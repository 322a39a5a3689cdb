// Walks the calling thread's native stack.
#pragma once
#include <stddef.h>

#include "log/trace_log.h"
#include "rule.h"

#define MAX_NATIVE_FRAMES 1024
#define RULE_SETS 4096

// It starts zeroed, and serves one walk at a time.
struct unwinder {
    // The rules that were used lately, two for each cache line, the newer first.
    _Alignas(64) struct known_rule {
        uintptr_t address;
        struct rule rule;
    } rules[RULE_SETS][2];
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

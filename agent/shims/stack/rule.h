// How to get from a frame's registers to its caller's.
#pragma once
#include <stdint.h>

// The registers that are followed. Compilers base a frame on no others at a call, apart from some
// hand-written code. BASE is rbx or x19, and the return address is lr on arm64.
enum followed { STACK_POINTER, FRAME_POINTER, BASE, RETURN_ADDRESS, FOLLOWED_COUNT };

enum rule_kind {
    RULE_UNKNOWN,
    RULE_TABLE,
    RULE_OUTERMOST,  // The entry of a thread.
    RULE_SIGNAL,     // Linux made the frame, and it holds the interrupted registers.
    RULE_GUESS,      // For code that is in no file. It is believed only if the walk ends well.
};

// Where a frame keeps its caller's register. The CFA is the caller's stack pointer.
enum place { UNCHANGED, AT_CFA, AT_FRAME_POINTER, LOST };

enum owner { OWNER_PROGRAM, OWNER_GO_BETWEEN, OWNER_SHIM };

struct rule {
    uint8_t kind, owner;
    uint8_t cfa_register, is_cfa_in_memory : 1;
    uint8_t follows_direct_call : 1;  // So the frame's callee cannot have been made at run time.
    int32_t cfa_offset;
    uint8_t places[FOLLOWED_COUNT];
    int32_t offsets[FOLLOWED_COUNT - 1];  // From FRAME_POINTER on.
};

#define OFFSET_OF(rule, followed) ((rule)->offsets[(followed) - FRAME_POINTER])

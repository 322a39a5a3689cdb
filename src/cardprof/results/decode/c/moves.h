// What the decoder hands to the call tree: how each sample's stack differs from an earlier one.
#pragma once
#include <stdint.h>

#define MAX_FRAMES 4096  // As many as the largest copy of a stack can hold.
#define REMEMBERED_STACKS 128

enum { CUT_LOCATION };

// The new frames' locations are in a second array, outermost first.
struct move {
    uint8_t stack;  // Which of the remembered ones it changes.
    uint8_t is_cut;
    uint16_t kept, added;
};

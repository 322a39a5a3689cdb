// The stored form of a sparse stack: the words of a copied stack that unwinding can need.
//
// A word or a register is kept if it points into the process's code, or into the copy itself. The
// words from the count of the program's arguments upwards may be left out, since no frame has them.
// The agent writes this form, and the host's decoder reads it. Results store it.
#pragma once
#include <stdint.h>

// In the `misc` of a PERF_RECORD_SAMPLE: after its call chain comes a sparse stack, in place of
// the registers and the stack. Linux does not use this bit.
#define SPARSE_SAMPLE (1u << 10)

// Stands in a call chain for an entry that pointed to no code.
#define NO_CODE 1

// These arrays of 64-bit words follow the head:
// - the registers, in the order of their bits;
// - the kept words, from the stack pointer upwards. Each has its value in the low bits, and above
//   them how many words were dropped just before it;
// - if there are outer frames: the address of the first frame record beyond the copy, and then the
//   return addresses that Linux found by following frame pointers from there.
struct sparse_stack {
    uint64_t register_mask;  // By perf's numbers. It is 0 for a thread of Linux itself.
    uint16_t copied_words, kept_words, outer_frames;
    uint16_t abi;  // A PERF_SAMPLE_REGS_ABI_ value.
};

#define VALUE_BITS 48
#define VALUE_MASK (((uint64_t)1 << VALUE_BITS) - 1)

#define MOST_COPIED_WORDS 24576  // Linux copies at most 8,191. Other sources may copy more.
#define MOST_KEPT_WORDS 4096  // So that a sample always fits a record's 16-bit size.
#define MOST_OUTER_FRAMES 512
#define LARGEST_SPARSE_STACK \
    (sizeof(struct sparse_stack) + 8 * (64 + MOST_KEPT_WORDS + 1 + MOST_OUTER_FRAMES))

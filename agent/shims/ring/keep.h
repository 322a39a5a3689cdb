// Reduces a sample to what unwinding needs. The program's data stays behind.
#pragma once
#include "code_map.h"
#include "sparse.h"

// perf's numbers for the registers, and all that the agent asks for.
#if defined(__aarch64__)
enum { FP_REGISTER = 29, SP_REGISTER = 31, PC_REGISTER = 32 };
#define ALL_REGISTERS (((uint64_t)1 << 33) - 1)
#else
enum { FP_REGISTER = 6, SP_REGISTER = 7, PC_REGISTER = 8 };
#define ALL_REGISTERS ((uint64_t)0xFF01FF)
#endif

// What was copied of a thread.
struct copy {
    uint64_t abi, register_mask;
    struct words registers, stack, chain;  // The chain has the user's return addresses only.
    uint64_t stack_words, chain_size;
    uint64_t early_end;  // The address at which Linux stopped although it had room, or 0.
};

// Where a session's samples have their fields, counted in words from the record's header.
struct sample_layout {
    uint32_t task, chain;  // The time follows the task.
};

// Writes a sparse stack, and returns its end.
uint64_t *keep_stack(struct code_map *map, const struct process *process, const struct copy *copy,
                     uint64_t *out);

// Writes a sample as results store it, and returns its end. `copied` gets its copy, if it has one.
uint64_t *keep_sample(struct code_map *map, struct sample_layout layout, struct words record,
                      uint64_t *out, struct copy *copied);

// What the files of the CUDA shim share.
#pragma once
#include "cupti_abi.h"
#include "log/trace_names.h"

// See common/cupti.py.
#define CUPTI_VARIABLE "CARDPROF_CUPTI"
#define PERIOD_VARIABLE "CARDPROF_GPU_PERIOD"

#define DECLARE(name, ...) uint32_t (*name)(__VA_ARGS__);
extern struct cupti {
    NV_FUNCTIONS(DECLARE)
} cupti;
#undef DECLARE

// cuda_injection.c
void report_problem(enum problem_type type, uint32_t status, const char *more);
// Moves what CUPTI holds into the log, where it outlasts the process.
void collect(int is_forced);

// cuda_calls.c
void calls_start(void *subscriber);
void calls_note(uint32_t domain, uint32_t id, const struct nv_call *call);

// cuda_commands.c
uint32_t commands_start(void);

// cuda_rivals.c
void rivals_watch(void);

// cuda_samples.c
uint32_t samples_start(void *subscriber);
void samples_note(uint32_t id, const struct nv_resource *resource);
void samples_read(void);
void samples_finish(void);

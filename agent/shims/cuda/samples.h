// Samples the program counters of each CUDA context, and keeps each cubin that it loads.
#pragma once
#include "cupti_abi.h"

// Starts to sample every context, if the session asked for that. Returns CUPTI's status.
//
// CUPTI gives addresses only in the code that it first meets while it samples. So this must come
// before any tracing, and sampling goes on for as long as CUPTI is attached.
uint32_t samples_attach(void *subscriber);
// Says whether the samples are wanted. The others are read and dropped.
void samples_switch(int is_on);
// Forgets the session's contexts, and wants no more news.
void samples_detach(void *subscriber);
// Takes the news of a context or a module.
void samples_note(uint32_t id, const struct nv_resource *resource);
// Moves the samples that CUPTI has decoded into the log.
void samples_read(void);
// Stops sampling, which is the only way to get the last samples.
void samples_finish(void);

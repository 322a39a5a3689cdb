// Samples the program counters of each CUDA context, and keeps each cubin that it loads.
#pragma once
#include "cupti_abi.h"

// Does nothing unless the session asked for samples. Returns CUPTI's status.
uint32_t samples_attach(void *subscriber);
// Starts or stops to sample every context.
void samples_switch(int is_on);
// Forgets the session. No news may come any more.
void samples_detach(void);
// Takes the news of a context or a module.
void samples_note(uint32_t id, const struct nv_resource *resource);
// Moves the samples that CUPTI has decoded into the log.
void samples_read(void);
// Stops sampling, which is the only way to get the last samples.
void samples_finish(void);

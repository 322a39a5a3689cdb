// Samples the program counters of each CUDA context, and keeps each cubin that it loads.
#pragma once
#include "cupti_abi.h"

// Returns whether the session asks for samples. They have addresses only in code that CUPTI first
// met while it traced kernels, and has traced since, so such a session never stops tracing.
int samples_are_asked(void);
// Does nothing unless the session asked for samples. Returns CUPTI's status.
uint32_t samples_attach(void *subscriber);
// Starts or stops to sample every context. While it samples, CUPTI refuses to start tracing.
void samples_switch(int is_on);
// Forgets the session's contexts, and wants no more news.
void samples_detach(void *subscriber);
// Takes the news of a context or a module.
void samples_note(uint32_t id, const struct nv_resource *resource);
// Moves the samples that CUPTI has decoded into the log.
void samples_read(void);
// Stops sampling, which is the only way to get the last samples.
void samples_finish(void);

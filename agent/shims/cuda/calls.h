// Times the program's calls of CUDA's runtime and driver, on the threads that make them.
#pragma once
#include "cupti_abi.h"

// Watches the calls that begin and end a capture range, until the subscription ends.
void calls_attach(void *subscriber);
// Starts or stops to watch all the others.
void calls_switch(void *subscriber, int is_on);
// Returns whether the session's capture range is that of cudaProfilerStart.
int calls_mark_ranges(void);
// Has the program's next call that launches, copies or waits run `leave` as it returns, on its own
// thread. It is called once, and never while a graph is being captured. NULL cancels that, and
// returns whether it came in time.
int calls_at_next_return(void *subscriber, void (*leave)(void));
// Takes the entry into a call, or the exit from it.
void calls_note(uint32_t domain, uint32_t id, const struct nv_call *call);

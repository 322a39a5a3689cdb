// Times the program's calls of CUDA's runtime and driver, on the threads that make them.
#pragma once
#include "cupti_abi.h"

// Watches the calls that begin and end a capture range.
void calls_attach(void *subscriber);
// Starts or stops to trace all calls. Their callbacks are never disabled again: for a thread that was
// within a call, CUPTI would give that one's number to all later commands, and report no more calls.
void calls_switch(void *subscriber, int is_on);
// Takes the news that the subscription has ended.
void calls_forget(void);
// Returns whether the session's capture range is that of cudaProfilerStart.
int calls_mark_ranges(void);
// Takes the entry into a call, or the exit from it.
void calls_note(uint32_t domain, uint32_t id, const struct nv_call *call);

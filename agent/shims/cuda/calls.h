// Times the program's calls of CUDA's runtime and driver, on the threads that make them.
#pragma once
#include "cupti_abi.h"

void calls_start(void *subscriber);
// Takes the entry into a call, or the exit from it.
void calls_note(uint32_t domain, uint32_t id, const struct nv_call *call);

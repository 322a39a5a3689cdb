// Decides when what CUPTI holds is moved into the log, where it outlasts the process.
//
// That happens ten times a second, after the program has waited for the GPU, and at its end.
#pragma once
#include <stdint.h>

// Returns whether the collecting thread has started.
int collector_start(void);

// The program has given the GPU a command.
void collector_after_command(void);
// The program has waited for the GPU, and so may be killed by whoever it gives the answer to.
void collector_after_wait(uint64_t now_ns);
// A kernel has faulted, which ends its context and often the program.
void collector_after_fault(void);

// These wait for the collecting thread, for at most a second, so a signal handler may call them.
// After the first nothing more is collected.
void collector_before_exit(void);
void collector_before_possible_exit(void);

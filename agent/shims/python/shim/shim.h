// The shim that CPython loads. It answers each signal of the agent's with a sample of the thread.
#pragma once
#include <signal.h>

#include "../frames.h"
#include "../log.h"

// A program that resets this signal survives it, since its default is to be ignored.
#define SAMPLE_SIGNAL SIGURG

// These are set by shim.c. The log is NULL in a forked child that could not make its own.
extern struct python_log *python_log;
extern struct python_interpreter this_interpreter;

// sampler.c. Makes the walkers, also in a forked child. Returns whether they know the interpreter.
int prepare_sampler(void);
void take_sample(int signal, siginfo_t *info, void *context);

// signals.c. Installs the handler and watches for other uses of the signal, unless it is in use.
int claim_signal(void);
// Returns whether the program has come to use the signal.
int is_signal_taken(void);

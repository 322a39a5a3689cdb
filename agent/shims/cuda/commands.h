// Turns CUPTI's records of kernels, copies and fills into commands.
#pragma once
#include <stdint.h>

// These two return CUPTI's status. The first is called once in each session.
uint32_t commands_attach(void);
uint32_t commands_switch(int is_on);
// Says that the commands of this call, and of earlier ones, are kept even if tracing is then off.
void commands_want(uint32_t correlation);

// Moves commands from CUPTI into the log, and returns whether CUPTI now holds none.
//
// CUPTI keeps a whole buffer while one of its commands is running. A forced flush takes that buffer
// too, and its running commands never get their times.
int commands_flush(int is_forced);

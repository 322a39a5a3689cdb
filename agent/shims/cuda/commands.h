// Turns CUPTI's records of kernels, copies and fills into commands.
#pragma once
#include "log/trace_log.h"
#include "ranges_abi.h"

// These three return CUPTI's status. Allocations are logged from the first to `commands_detach`.
uint32_t commands_attach(void);
uint32_t commands_switch(int is_on);
uint32_t commands_time(int is_on);  // As the last, but it describes no devices.
void commands_detach(void);

// Counts the graphs that are being captured. While there is one, a launch may make no command.
void commands_note_capture(int change);
int commands_are_captured(void);

// Logs a launch that was measured, and so has no times.
void commands_write_measured(text_id name, uint32_t device, const struct nv_launch_size *size,
                             uint32_t correlation);
// Says that the commands of this call, and of earlier ones, are kept even if tracing is then off.
void commands_want(uint32_t correlation);

// Moves commands from CUPTI into the log, and returns whether CUPTI now holds none.
//
// CUPTI keeps a whole buffer while one of its commands is running. A forced flush takes that buffer
// too, and its running commands never get their times.
int commands_flush(int is_forced);

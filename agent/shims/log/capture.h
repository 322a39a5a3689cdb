// Lets the program say which part of it is recorded: by capture ranges, and by ITT's pauses.
//
// The agent reads these wishes in the log's control block, and switches the recording on and off.
// The host cuts it to the exact times, which the events give.
#pragma once
#include "trace_log.h"

// Returns the name that `record --capture-range` was given, or NULL.
const char *capture_name(void);

// Begins a capture range, and returns once the recording runs. The result is for `capture_end`,
// which ignores a range of an earlier session. It is never 0.
uint32_t capture_begin(void);
void capture_end(uint32_t begun);

// Logs EVENT_PAUSE, EVENT_RESUME or EVENT_DETACH. After the second, the recording runs.
void capture_control(enum event_kind kind, uint8_t scopes);

// Keeps CUPTI as busy as the agent wants it: not at all, watching for cudaProfilerStart, or tracing.
//
// A prepared process does not load CUPTI before its first session, and leaves it to other clients
// between sessions.
#pragma once

// Applies the log's present state. One thread at a time may call it.
void attachment_follow(void);

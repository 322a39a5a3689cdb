// Measures a few launches of each kernel with the GPU's counters, for --analysis gpu-kernels.
//
// Starting the counters takes as long as measuring dozens of launches. So they are measured in
// *windows*, in which every launch runs alone, is not timed, and gives one set of metrics. The host
// leaves the windows out, as it does pauses.
//
// A measured launch does not return before its kernel has ended, which would hang a kernel that
// waits for its thread's next step. So each kernel first has a *rehearsal*: a window without counters,
// in which the thread is held in the same way, but only for a while.
#pragma once
#include "cupti_abi.h"
#include "log/trace_log.h"

void measuring_attach(void);
void measuring_detach(void);
// Returns whether the session measures kernels. If not, nothing else here need be called.
int measuring_is_asked(void);

// These surround the driver's launch of a kernel. `call_start_ns` is moved into the window of a
// measured launch, or else past one that the call had to wait for, and is 0 if the call is not traced.
void measuring_before_launch(const struct nv_call *call, text_id stack, uint64_t *call_start_ns);
// This one takes the place of the first for a call that must not be made within a window.
void measuring_before_other(uint64_t *call_start_ns);
void measuring_after_call(const struct nv_call *call);

// Ends the window, if there is one. The first does so only if nothing has been launched for a while.
void measuring_close_if_idle(void);
void measuring_close(void);
// Returns whether this thread is making calls of the shim's own, which are not traced.
int measuring_is_calling(void);

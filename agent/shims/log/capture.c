// Passes the program's wishes to record and to pause on to the agent. See capture.h.
#include "capture.h"

#define RANGE_VARIABLE "CARDPROF_CAPTURE_RANGE"

#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)

const char *capture_name(void) {
    static __thread struct {
        uint32_t state;
        const char *name;
    } known;
    uint32_t state = trace_state();
    if (!(state & STATE_READ)) return NULL;
    if (known.state == state) return known.name;
    if (trace_is_prepared()) trace_await_agent();  // The very first annotation may be a range.
    known.state = trace_state(), known.name = trace_setting(RANGE_VARIABLE);
    return known.name;
}

static void log_now(enum event_kind kind, uint8_t type) {
    trace_event((struct trace_event){kind, type, .monotonic_ns = monotonic_ns()});
}

uint32_t capture_begin(void) {
    uint32_t generation = trace_generation;
    __atomic_add_fetch(&trace_control->open_ranges, 1, __ATOMIC_SEQ_CST);
    trace_ask_to_record();
    log_now(EVENT_CAPTURE, 1);
    return generation;
}

void capture_end(uint32_t begun) {
    if (!trace_is_read() || begun != trace_generation) return;
    log_now(EVENT_CAPTURE, 0);
    STORE(trace_control->range_ended_ns, monotonic_ns());
    __atomic_sub_fetch(&trace_control->open_ranges, 1, __ATOMIC_SEQ_CST);
}

void capture_control(enum event_kind kind, uint8_t scopes) {
    if (!trace_is_read()) return;
    struct trace_control *control = trace_control;
    uint64_t *times = kind == EVENT_RESUME ? control->resumed_ns : control->paused_ns;
    uint64_t now_ns = monotonic_ns();
    for (int scope = 0; scope < 2; scope++)
        if (scopes >> scope & 1) STORE(times[scope], now_ns);
    if (kind == EVENT_DETACH) STORE(control->detached_ns, now_ns);
    if (kind == EVENT_RESUME) trace_ask_to_record();
    log_now(kind, scopes);
}

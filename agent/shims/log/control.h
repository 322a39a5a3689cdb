// The part of a trace log through which the agent steers the shim, and the program the recording.
//
// A launched program belongs to one session. A *prepared* one has the same log for all its life, and
// agents come and go. They reach it through /proc, so Linux lets in only those who may ptrace the
// process. Each holds a lock on the file, which keeps other sessions out and ends with the agent.
// agent/tracing/control.py is the other end.
#pragma once
#include <stdint.h>

#define CONTROL_OFFSET 0x28000  // After the blocks' labels.
#define CONTROL_VERSION 1
#define SETTINGS_BYTES 16384

// Says that the process is prepared. SESSION_VARIABLE overrides it.
#define PREPARED_VARIABLE "CARDPROF_PREPARED"
#define PREPARED_NAME "prepared"  // In the names of its logs, in place of a session's.

// The bits of `state`.
enum {
    STATE_READ = 1,     // Names, builds and the ends of commands are wanted.
    STATE_TRACING = 2,  // So are calls and annotations.
    STATE_HELD = 4,     // An agent has the log. A new log traces without one, in case it comes.
    STATE_ENDING = 8,   // The agent waits for the last records.
    STATE_SESSION = 16,  // From here on, the bits count the sessions.
};

// What a thread does before it begins a capture range, or resumes.
enum gate { GATE_ASK, GATE_OPEN, GATE_SHUT /* Asking would change nothing. */ };

struct trace_control {
    uint32_t version;
    // The agent writes these.
    uint32_t state, gate, answered;
    char settings[SETTINGS_BYTES];  // NAME=VALUE, each with a NUL. Only for a prepared process.
    // The program writes these.
    uint32_t has_follower, followed;  // A thread that applies each state, and the last that it did.
    uint32_t asked, open_ranges;
    uint64_t range_ended_ns, detached_ns;
    uint64_t paused_ns[2], resumed_ns[2];  // For the host's side, and for the devices'.
};

extern struct trace_control *trace_control __attribute__((visibility("hidden")));
extern uint32_t trace_known_state __attribute__((visibility("hidden")));

// Takes note of a change of state, and returns the new one. The first call makes the log.
uint32_t trace_refresh(void);

static inline uint32_t trace_state(void) {
    uint32_t state = __atomic_load_n(&trace_control->state, __ATOMIC_ACQUIRE);
    return state == __atomic_load_n(&trace_known_state, __ATOMIC_ACQUIRE) ? state : trace_refresh();
}

static inline int trace_is_on(void) { return trace_state() & STATE_TRACING; }
static inline int trace_is_read(void) { return trace_state() & STATE_READ; }

// Returns whether the process is launched or prepared. If not, nothing is ever written.
int trace_is_possible(void);
int trace_is_prepared(void);

// Changes whenever the log gets a reader that has seen nothing of it: after a fork, and with each
// session of a prepared process. What records refer to must then be written again. It is never 0.
extern uint32_t trace_generation __attribute__((visibility("hidden")));
// Sets a function that runs at the start of each generation.
void trace_on_new_generation(void (*callback)(void));

// Returns one of the session's variables, or NULL. A prepared process gets them from the agent.
const char *trace_setting(const char *name);

// Stops tracing in a prepared process if its agent has died, or never came.
void trace_check_agent(void);
// Gives an agent a moment to take a new log and state its wishes. It waits once in a process.
void trace_await_agent(void);
// Stops tracing in a prepared process if no agent has taken its new log.
void trace_give_up_on_agent(void);
// Waits until the agent has seen the program's wish to record, and has switched everything on.
void trace_ask_to_record(void);

// For trace_log.c: the log's memory and its number of blocks. They are set once a state has a bit.
extern struct trace_header *trace_header __attribute__((visibility("hidden")));
extern uint64_t trace_block_count __attribute__((visibility("hidden")));

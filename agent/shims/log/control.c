// Makes the trace log, and follows the agent's wishes in it. See control.h.
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "trace_log.h"

#define MIN_BLOCKS 16
// A prepared process's new log waits for an agent for this long, or until it has this many blocks.
#define UNHELD_NS 1000000000
#define UNHELD_BLOCKS 64
#define LONGEST_ANSWER_NS 30000000000  // The agent may have to wait for other processes' GPUs.
#define ARRIVAL_NS 20000000  // An agent needs about a millisecond to find a new log.
#define NAP_NS 100000
#define NEW_STATE (STATE_SESSION | STATE_READ | STATE_TRACING)

// These stand in until there is a log. The second's state is never the known one.
static struct trace_control never, not_yet = {.state = NEW_STATE};

struct trace_control *trace_control = &never;
struct trace_header *trace_header;
uint64_t trace_block_count;
uint32_t trace_known_state, trace_generation = 1;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct shared_file file;
static char file_name[128], settings[SETTINGS_BYTES + 1];
static uint64_t created_ns;
static int is_prepared;
static void (*on_new_generation)(void);

int trace_is_possible(void) { return file_name[0]; }
int trace_is_prepared(void) { return is_prepared; }
void trace_on_new_generation(void (*callback)(void)) { on_new_generation = callback; }

static struct trace_control *control_in(void *log) { return (void *)((char *)log + CONTROL_OFFSET); }

static void fill_in(void *log) {
    *(struct trace_header *)log = (struct trace_header){.magic = TRACE_MAGIC, .api = TRACE_API};
    struct trace_control *control = control_in(log);
    control->version = CONTROL_VERSION, control->state = NEW_STATE;
    memcpy(control->settings, settings, SETTINGS_BYTES);  // A forked child has its parent's.
}

static void create(void) {
    size_t size = shared_file_room(TRACE_HEADER_BYTES, TRACE_BLOCKS * TRACE_BLOCK_BYTES,
                                   MIN_BLOCKS * TRACE_BLOCK_BYTES);
    trace_block_count = size / TRACE_BLOCK_BYTES, created_ns = monotonic_ns();
    if (size) trace_header = shared_file_create(&file, file_name, TRACE_HEADER_BYTES + size, fill_in);
    __atomic_store_n(&trace_control, trace_header ? control_in(trace_header) : &never,
                     __ATOMIC_RELEASE);
}

SELDOM uint32_t trace_refresh(void) {
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (trace_control == &not_yet) create();
    uint32_t before = trace_known_state,
             state = __atomic_load_n(&trace_control->state, __ATOMIC_ACQUIRE);
    int is_new = state & STATE_READ &&
                 (!(before & STATE_READ) || before / STATE_SESSION != state / STATE_SESSION);
    if (state & STATE_READ) memcpy(settings, trace_control->settings, SETTINGS_BYTES);
    if (is_new) trace_generation++;
    __atomic_store_n(&trace_known_state, state, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&lock);
    if (is_new && on_new_generation) on_new_generation();
    errno = saved;
    return state;
}

const char *trace_setting(const char *name) {
    size_t length = strlen(name);
    for (const char *at = settings; is_prepared && at < settings + SETTINGS_BYTES && *at;
         at += strlen(at) + 1)
        if (!strncmp(at, name, length) && at[length] == '=') return at + length + 1;
    return getenv(name);
}

// An agent that has come meanwhile has changed the state, and keeps it.
static void go_idle(uint32_t state) {
    __atomic_compare_exchange_n(&trace_control->state, &state, state & -STATE_SESSION, 0,
                                __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static int is_pool_full(void) { return trace_header->blocks_used >= trace_block_count * 7 / 8; }

void trace_check_agent(void) {
    uint32_t state = trace_state();
    if (!is_prepared || !(state & STATE_READ)) return;
    enum lock_state lock_state = shared_file_lock_state(&file);
    int is_hopeful =
        monotonic_ns() - created_ns < UNHELD_NS && trace_header->blocks_used < UNHELD_BLOCKS;
    int is_abandoned = !(state & STATE_HELD)         ? !is_hopeful
                       : lock_state == LOCK_UNKNOWN ? is_pool_full()
                                                    : lock_state == LOCK_FREE;
    if (is_abandoned) go_idle(state);
}

static void nap(void) {
    int saved = errno, cancellation;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    pthread_setcancelstate(cancellation, NULL);
    errno = saved;
}

void trace_await_agent(void) {
    static int has_waited;
    if (has_waited) return;
    while (trace_state() == NEW_STATE && monotonic_ns() - created_ns < ARRIVAL_NS) nap();
    has_waited = 1;
}

void trace_give_up_on_agent(void) {
    if (is_prepared) go_idle(NEW_STATE);
}

void trace_ask_to_record(void) {
    if (!(trace_state() & (is_prepared ? STATE_HELD : STATE_READ))) return;
    struct trace_control *control = trace_control;
    if (__atomic_load_n(&control->gate, __ATOMIC_SEQ_CST) != GATE_ASK) return;
    uint32_t question = __atomic_add_fetch(&control->asked, 1, __ATOMIC_SEQ_CST);
    shared_file_wake_agent(&file);
    for (uint64_t began_ns = monotonic_ns(); trace_is_read(); nap(), trace_check_agent()) {
        if ((int32_t)(__atomic_load_n(&control->answered, __ATOMIC_ACQUIRE) - question) >= 0) return;
        uint64_t patience_ns = trace_state() & STATE_HELD ? LONGEST_ANSWER_NS : UNHELD_NS;
        if (monotonic_ns() - began_ns > patience_ns) {
            control->gate = GATE_SHUT;  // The program has outlived its session.
            return;
        }
    }
}

static void after_fork_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    if (!(trace_known_state & STATE_READ)) memset(settings, 0, sizeof settings);
    if (is_prepared) shared_file_forget(&file);
    trace_control = &not_yet, trace_header = NULL, trace_known_state = 0;
    trace_generation++;
}

__attribute__((constructor(101))) static void start(void) {
    const char *session = getenv(SESSION_VARIABLE), *prepared = getenv(PREPARED_VARIABLE);
    is_prepared = !session && prepared && !strcmp(prepared, "1");
    if (!session && !is_prepared) return;
    // With the session in its name, the log is emptied by that session's agent and by no other.
    snprintf(file_name, sizeof file_name, "cardprof-trace-%s", session ?: PREPARED_NAME);
    trace_control = &not_yet;
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

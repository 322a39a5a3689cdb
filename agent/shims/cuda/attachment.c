// Subscribes to CUPTI for each session, and switches its tracing on and off. See attachment.h.
#include "attachment.h"

#include <dlfcn.h>
#include <pthread.h>

#include "calls.h"
#include "collector.h"
#include "commands.h"
#include "exits.h"
#include "library.h"
#include "measuring.h"
#include "other_clients.h"
#include "samples.h"
#include "stack/stack.h"
#include "torch.h"

// The subscription outlasts a session, unless another client wants CUPTI; calls.h says why. An idle
// CUPTI still slows launches a little. cuptiFinalize would end that, but it corrupts the heap of a
// busy program, and makes its graphs fail.
static void *subscriber;
static pthread_mutex_t subscribing = PTHREAD_MUTEX_INITIALIZER;
static uint32_t generation;  // Of the last attempt to subscribe.
static int is_attached, is_tracing;

static void on_callback(void *unused, uint32_t domain, uint32_t id, const void *data) {
    (void)unused;
    if (domain == NV_DRIVER_API || domain == NV_RUNTIME_API) {
        calls_note(domain, id, data);
    } else if (domain == NV_RESOURCE) {
        samples_note(id, data);
    } else if (domain == NV_STATE) {
        const struct nv_state *state = data;
        report_problem(PROBLEM_TRACING, state->status, NULL);
    }
}

// Makes a call's stack end in the program's code, and not in the libraries that call the shim back.
static void leave_out_cuda(void) {
    static const struct {
        const char *library, *function;
    } parts[] = {{"libcuda.so.1", "cuInit"},
                 {"libcudart.so.13", "cudaMalloc"},
                 {"libcudart.so.12", "cudaMalloc"}};
    stack_leave_out(cupti.GetVersion);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        void *library = dlopen(parts[i].library, RTLD_LAZY | RTLD_NOLOAD);
        if (library) stack_leave_out(dlsym(library, parts[i].function));
    }
}

static void make_way(void) {
    pthread_mutex_lock(&subscribing);
    if (subscriber && !is_attached) cupti.Unsubscribe(subscriber), subscriber = NULL, calls_forget();
    pthread_mutex_unlock(&subscribing);
}

// Returns CUPTI's status.
static uint32_t subscribe(void) {
    pthread_mutex_lock(&subscribing);
    uint32_t status = subscriber ? 0 : cupti.Subscribe(&subscriber, on_callback, NULL);
    if (status) subscriber = NULL;
    is_attached = !(status = status ?: commands_attach());
    pthread_mutex_unlock(&subscribing);
    return status;
}

static void watch_program(void) {
    leave_out_cuda();
    other_clients_watch(make_way);
    exits_watch();
}

static void attach(void) {
    static int is_loaded, was_attached;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!(is_loaded = is_loaded || library_load())) return;
    uint32_t status = subscribe();
    if (status) return make_way(), report_problem(PROBLEM_TRACING, status, NULL);
    if ((status = samples_attach(subscriber))) report_problem(PROBLEM_SAMPLING, status, NULL);
    if (was_attached++ && samples_are_asked()) report_problem(PROBLEM_TRACED_BEFORE, 0, NULL);
    pthread_once(&once, watch_program);
    cupti.EnableCallback(1, subscriber, NV_STATE, NV_STATE_FATAL_ERROR);
    measuring_attach();
    calls_attach(subscriber);
    collector_attach();
}

static void switch_commands(int is_on) {
    static int are_on;
    uint32_t status = is_on == are_on ? 0 : commands_switch(is_on);
    if (status) report_problem(PROBLEM_TRACING, status, NULL);
    are_on = is_on;
}

static void switch_tracing(int is_on) {
    if (is_on == is_tracing) return;
    is_tracing = is_on;
    measuring_close();
    switch_commands(is_on || samples_are_asked());
    calls_switch(subscriber, is_on);
    if (is_on) torch_watch();
    if (!is_on) collector_await_commands();
    samples_switch(is_on);
}

static void detach(void) {
    switch_tracing(0);
    switch_commands(0);
    measuring_detach(), commands_detach();
    collector_detach();
    samples_detach(subscriber);
    __atomic_store_n(&is_attached, 0, __ATOMIC_SEQ_CST);
}

// Until it traces, a session needs CUPTI only to see cudaProfilerStart.
static int needs_cupti(uint32_t state) {
    return state & STATE_TRACING || (state & STATE_READ && calls_mark_ranges());
}

void attachment_follow(void) {
    uint32_t state = trace_state();
    measuring_close_if_idle();
    if (is_attached && (!(state & STATE_READ) || generation != trace_generation)) detach();
    if (!is_attached && generation != trace_generation && needs_cupti(state))
        generation = trace_generation, attach();
    if (is_attached && samples_are_asked()) switch_commands(1);
    if (is_attached) switch_tracing((state & STATE_TRACING) != 0);
    if (is_attached && state & STATE_ENDING) samples_finish();
    __atomic_store_n(&trace_control->followed, state, __ATOMIC_SEQ_CST);
}

// Subscribes to CUPTI for each session, and switches its tracing on and off. See attachment.h.
#include "attachment.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include "calls.h"
#include "collector.h"
#include "commands.h"
#include "exits.h"
#include "library.h"
#include "other_clients.h"
#include "samples.h"
#include "stack/stack.h"
#include "torch.h"

static void *subscriber;
static uint32_t generation;  // Of the last attempt to subscribe.
static int is_attached, is_tracing, is_leaving;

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

// Even without a subscriber, CUPTI slows a tight loop of launches by a seventh until it is finalised.
// NVIDIA allows that only as a call of the program returns.
static void leave_cupti(void) {
    cupti.Finalize();
    __atomic_store_n(&is_leaving, 0, __ATOMIC_SEQ_CST);
}

// Ends a subscription that no call of the program has ended, or waits for the one that does so.
static void stop_leaving(void) {
    if (!__atomic_load_n(&is_leaving, __ATOMIC_SEQ_CST)) return;
    if (calls_at_next_return(NULL, NULL)) {
        cupti.Unsubscribe(subscriber);
        __atomic_store_n(&is_leaving, 0, __ATOMIC_SEQ_CST);
    }
    while (__atomic_load_n(&is_leaving, __ATOMIC_SEQ_CST)) usleep(1000);
}

static void watch_program(void) {
    leave_out_cuda();
    other_clients_watch(stop_leaving);
    exits_watch();
}

static void attach(void) {
    static int is_loaded;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!(is_loaded = is_loaded || library_load())) return;
    stop_leaving();
    uint32_t status = cupti.Subscribe(&subscriber, on_callback, NULL);
    if (!status && (status = commands_attach())) cupti.Unsubscribe(subscriber);
    if (status) return report_problem(PROBLEM_TRACING, status, NULL);
    if ((status = samples_attach(subscriber))) report_problem(PROBLEM_SAMPLING, status, NULL);
    pthread_once(&once, watch_program);
    cupti.EnableCallback(1, subscriber, NV_STATE, NV_STATE_FATAL_ERROR);
    calls_attach(subscriber);
    collector_attach();
    is_attached = 1;
}

static void switch_tracing(int is_on) {
    if (is_on == is_tracing) return;
    is_tracing = is_on;
    uint32_t status = commands_switch(is_on);
    if (status) report_problem(PROBLEM_TRACING, status, NULL);
    calls_switch(subscriber, is_on);
    if (is_on) torch_watch();
    if (!is_on) collector_await_commands();
    samples_switch(is_on);
}

static void detach(void) {
    switch_tracing(0);
    if (!collector_is_settled() && !trace_is_read()) return;  // Its kernels write to CUPTI's memory.
    collector_detach();
    samples_detach(subscriber);
    is_attached = 0;
    __atomic_store_n(&is_leaving, 1, __ATOMIC_SEQ_CST);
    calls_at_next_return(subscriber, leave_cupti);
}

// Until it traces, a session needs CUPTI only to see cudaProfilerStart.
static int needs_cupti(uint32_t state) {
    return state & STATE_TRACING || (state & STATE_READ && calls_mark_ranges());
}

void attachment_follow(void) {
    uint32_t state = trace_state();
    if (is_attached && (!(state & STATE_READ) || generation != trace_generation)) detach();
    if (!is_attached && generation != trace_generation && needs_cupti(state))
        generation = trace_generation, attach();
    if (is_attached) switch_tracing((state & STATE_TRACING) != 0);
    if (is_attached && state & STATE_ENDING) samples_finish();
    __atomic_store_n(&trace_control->followed, state, __ATOMIC_SEQ_CST);
}

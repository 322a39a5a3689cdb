// Subscribes to CUPTI for each session, and switches its tracing on and off. See attachment.h.
#include "attachment.h"

#include <dlfcn.h>
#include <pthread.h>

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
static int is_tracing;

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

static void watch_program(void) {
    leave_out_cuda();
    other_clients_watch();
    exits_watch();
}

static void attach(void) {
    static int is_loaded;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!(is_loaded = is_loaded || library_load())) return;
    uint32_t status = cupti.Subscribe(&subscriber, on_callback, NULL);
    if (!status && (status = commands_attach())) cupti.Unsubscribe(subscriber);
    if (status) return subscriber = NULL, report_problem(PROBLEM_TRACING, status, NULL);
    pthread_once(&once, watch_program);
    cupti.EnableCallback(1, subscriber, NV_STATE, NV_STATE_FATAL_ERROR);
    calls_attach(subscriber);
    if ((status = samples_attach(subscriber))) report_problem(PROBLEM_SAMPLING, status, NULL);
    collector_attach();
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
    collector_detach();
    cupti.Unsubscribe(subscriber);
    samples_detach();
    subscriber = NULL;
}

void attachment_follow(void) {
    uint32_t state = trace_state();
    if (subscriber && (!(state & STATE_READ) || generation != trace_generation)) detach();
    if (state & STATE_READ && generation != trace_generation) generation = trace_generation, attach();
    if (subscriber) switch_tracing((state & STATE_TRACING) != 0);
    __atomic_store_n(&trace_control->followed, state, __ATOMIC_SEQ_CST);
}

// The CUDA shim, which the driver loads through CUDA_INJECTION64_PATH. It is a client of CUPTI.
// Whatever fails becomes a record in the log, and the program runs on without that part.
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
    stack_leave_out(cupti.Subscribe);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        void *library = dlopen(parts[i].library, RTLD_LAZY | RTLD_NOLOAD);
        if (library) stack_leave_out(dlsym(library, parts[i].function));
    }
}

static uint32_t attach(void) {
    leave_out_cuda();
    void *subscriber;
    uint32_t status = cupti.Subscribe(&subscriber, on_callback, NULL);
    if (status) return status;
    cupti.EnableCallback(1, subscriber, NV_STATE, NV_STATE_FATAL_ERROR);
    if ((status = commands_start())) return status;
    calls_start(subscriber);
    if ((status = samples_start(subscriber))) report_problem(PROBLEM_SAMPLING, status, NULL);
    other_clients_watch();
    return 0;
}

static void start(void) {
    if (!trace_is_on() || !library_load()) return;
    uint32_t status = attach();
    if (status) return report_problem(PROBLEM_TRACING, status, NULL);
    if (collector_start()) exits_watch();
}

EXPORT int InitializeInjection(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return 1;
}

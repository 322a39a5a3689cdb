// The CUDA shim, which the driver loads through CUDA_INJECTION64_PATH. It is a client of CUPTI.
// Whatever fails becomes a record in the log, and the program runs on without that part.
#include <pthread.h>

#include "calls.h"
#include "collector.h"
#include "commands.h"
#include "exits.h"
#include "library.h"
#include "other_clients.h"
#include "samples.h"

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

static uint32_t attach(void) {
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

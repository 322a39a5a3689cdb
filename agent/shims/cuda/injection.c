// The CUDA shim, which the driver loads through CUDA_INJECTION64_PATH. It is a client of CUPTI.
// Whatever fails becomes a record in the log, and the program runs on without that part.
#include <pthread.h>

#include "attachment.h"
#include "collector.h"
#include "log/trace_log.h"

static void start(void) {
    if (!trace_is_possible()) return;
    trace_await_agent();
    trace_give_up_on_agent();  // Starting CUPTI for nobody would cost more than that wait.
    attachment_follow();
    collector_start(attachment_follow);
}

EXPORT int InitializeInjection(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return 1;
}

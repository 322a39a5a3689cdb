// Notices when CUPTI refuses another client in the program.
//
// CUPTI serves one client and tells it nothing of the others. So the libraries that are linked with
// CUPTI get their calls of cuptiSubscribe passed through here, unchanged.
#include "other_clients.h"

#include "library.h"
#include "redirect.h"

static uint32_t subscribe(void **subscriber, nv_callback *callback, void *data) {
    uint32_t status = cupti.Subscribe(subscriber, callback, data);
    if (status == NV_MULTIPLE_SUBSCRIBERS) report_problem(PROBLEM_OTHER_CLIENT, status, NULL);
    return status;
}

void other_clients_watch(void) {
    static const struct redirection redirections[] = {{"cuptiSubscribe", subscribe}, {0}};
    redirect(redirections, "libcupti.");
}

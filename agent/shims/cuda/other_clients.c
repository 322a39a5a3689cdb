// Notices when CUPTI refuses another client in the program.
//
// CUPTI serves one client and tells it nothing of the others. So their calls that subscribe are
// passed through here, unchanged.
#include "other_clients.h"

#include "library.h"
#include "redirect/redirect.h"

static void (*make_way)(void);

static uint32_t noted(uint32_t status) {
    if (status == NV_MULTIPLE_SUBSCRIBERS) report_problem(PROBLEM_OTHER_CLIENT, status, NULL);
    return status;
}

static uint32_t subscribe(void **subscriber, nv_callback *callback, void *data) {
    make_way();
    return noted(cupti.Subscribe(subscriber, callback, data));
}

static uint32_t subscribe_v2(void **subscriber, nv_callback *callback, void *data, void *options) {
    make_way();
    return noted(cupti.Subscribe_v2(subscriber, callback, data, options));
}

void other_clients_watch(void (*before_subscribing)(void)) {
    make_way = before_subscribing;
    const struct redirection redirections[] = {
        {"cuptiSubscribe", subscribe},
        {cupti.Subscribe_v2 ? "cuptiSubscribe_v2" : NULL, subscribe_v2},
        {0},
    };
    redirect(redirections, "libcupti.", DRIVER_LIBRARIES);
    // A client may also be loaded later, or look the functions up by itself.
    redirect_lookups(cupti.Subscribe, subscribe);
    redirect_lookups(cupti.Subscribe_v2, subscribe_v2);
}

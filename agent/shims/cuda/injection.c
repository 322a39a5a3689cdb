// The CUDA shim, which the driver loads through CUDA_INJECTION64_PATH. It is a client of CUPTI.
// Whatever fails becomes a record in the log, and the program runs on without that part.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "shim.h"

#define COLLECTING_INTERVAL_US 100000

struct cupti cupti;
static pid_t owner;  // A forked child has neither CUDA nor the collecting thread.
static pthread_mutex_t collecting = PTHREAD_MUTEX_INITIALIZER;
static int has_finished;

void report_problem(enum problem_type type, uint32_t status, const char *more) {
    trace_event((struct trace_event){.kind = EVENT_PROBLEM, .type = type, .name = name_id(more),
                                     .monotonic_ns = monotonic_ns(), .detail = status});
}

static void *open_library(void) {
    static const char *const names[] = {"libcupti.so.13", "libcupti.so.12"};
    const char *chosen = getenv(CUPTI_VARIABLE);
    void *library = NULL;
    // One that the program has loaded comes first: two in a process would fight over the driver.
    for (int i = 0; i < 2 && !library; i++) library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
    if (!library && chosen) return dlopen(chosen, RTLD_LAZY);
    for (int i = 0; i < 2 && !library; i++) library = dlopen(names[i], RTLD_LAZY);
    return library;
}

static int load(void) {
    void *library = open_library();
    if (!library) {
        const char *why = dlerror();
        return report_problem(PROBLEM_NO_CUPTI, 0, getenv(CUPTI_VARIABLE) ? why : NULL), 0;
    }
    int is_whole = 1;
#define FIND(name, ...) is_whole &= (cupti.name = dlsym(library, "cupti" #name)) != NULL;
    NV_FUNCTIONS(FIND)
#undef FIND
    uint32_t version = 0;
    if (cupti.GetVersion) cupti.GetVersion(&version);
    if (is_whole && version >= NV_OLDEST_VERSION && version < NV_FIRST_UNKNOWN_VERSION) return 1;
    return report_problem(PROBLEM_VERSION, version, NULL), 0;
}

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
    rivals_watch();
    return 0;
}

void collect(int is_forced) {
    if (is_forced ? pthread_mutex_lock(&collecting) : pthread_mutex_trylock(&collecting)) return;
    if (!has_finished) cupti.ActivityFlushAll(is_forced ? NV_FLUSH_FORCED : 0);
    pthread_mutex_unlock(&collecting);
}

static void *keep_collecting(void *unused) {
    pthread_setname_np(pthread_self(), "cardprof");
    while (usleep(COLLECTING_INTERVAL_US), !__atomic_load_n(&has_finished, __ATOMIC_ACQUIRE)) {
        samples_read();
        collect(0);
    }
    return unused;
}

static void finish(void) {
    if (getpid() != owner) return;
    samples_finish();
    collect(1);
    pthread_mutex_lock(&collecting);
    __atomic_store_n(&has_finished, 1, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&collecting);
}

static void start(void) {
    if (!trace_is_on() || !load()) return;
    uint32_t status = attach();
    if (status) return report_problem(PROBLEM_TRACING, status, NULL);
    owner = getpid();
    atexit(finish);

    pthread_t thread;
    sigset_t all, before;  // The program's signals are for its own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (!pthread_create(&thread, NULL, keep_collecting, NULL)) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

EXPORT int InitializeInjection(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return 1;
}

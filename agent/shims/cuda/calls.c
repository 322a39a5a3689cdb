// Times the program's calls of CUDA's runtime and driver, on the threads that make them.
#include <fnmatch.h>
#include <string.h>

#include "shim.h"

#define MOST_CALLS 2048
#define NOT_READY 600  // The answer to a query, not a failure.
// Collecting after a wait takes at most one part in this many of a thread's time.
#define COLLECTING_RATIO 400

enum role { PLAIN, IGNORED, LAUNCH, WAIT, BEGIN_CAPTURE, END_CAPTURE };

// The first match counts.
static const struct {
    const char *pattern;
    enum role role;
} roles[] = {
    // Frameworks ask these several times for each launch, and they only read a variable.
    {"cuda*LastError_*", IGNORED},
    {"cudaGetDevice_*", IGNORED},
    {"cuCtxGetCurrent", IGNORED},
    {"cuCtxGetDevice*", IGNORED},
    {"cuDevicePrimaryCtxGetState", IGNORED},
    {"cuDeviceGetAttribute", IGNORED},
    {"cuGetProcAddress*", IGNORED},
    {"cuKernelGetName", IGNORED},
    {"__*", IGNORED},
    {"cu*LaunchKernel*", LAUNCH},
    {"cu*LaunchCooperativeKernel*", LAUNCH},
    {"cu*GraphLaunch*", LAUNCH},
    {"cu*Synchronize*", WAIT},
    {"cudaMemcpy_*", WAIT},
    {"cuMemcpyDtoH_*", WAIT},
    {"cu*StreamBeginCapture*", BEGIN_CAPTURE},
    {"cu*StreamEndCapture*", END_CAPTURE},
};

static struct known {
    text_id name;
    enum role role;
} known[2][MOST_CALLS];

static __thread struct {
    uint32_t depth;  // The runtime's own calls of the driver are part of the program's call.
    uint64_t start_ns;
} own;

static int captures;  // While there is one, a launch may only be adding to a graph.

static enum role role_of(const char *name) {
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (!fnmatch(roles[i].pattern, name, 0)) return roles[i].role;
    return PLAIN;
}

void calls_start(void *subscriber) {
    for (uint32_t domain = NV_DRIVER_API; domain <= NV_RUNTIME_API; domain++) {
        for (uint32_t id = 1; id < MOST_CALLS; id++) {
            const char *name = NULL;
            if (cupti.GetCallbackName(domain, id, &name) || !name) continue;
            if ((known[domain - NV_DRIVER_API][id].role = role_of(name)) != IGNORED)
                cupti.EnableCallback(1, subscriber, domain, id);
        }
    }
}

// Without the suffix for its version or its default stream, as the programmer wrote it.
static text_id name_of(struct known *entry, const char *name) {
    text_id id = __atomic_load_n(&entry->name, __ATOMIC_RELAXED);
    struct name *made = id ? NULL : name_entry(name, strcspn(name, "_"));
    if (made) __atomic_store_n(&entry->name, id = made->id, __ATOMIC_RELAXED);
    return id;
}

static int is_fault(int32_t status) {
    return status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719);
}

// A program may end without its exit handlers, and most often does so just after a wait or a fault.
static void collect_early(enum role role, int32_t status, uint64_t now_ns) {
    static uint64_t due_ns;
    static int has_faulted;
    if (is_fault(status) && !__atomic_exchange_n(&has_faulted, 1, __ATOMIC_RELAXED)) {
        samples_finish();
        collect(1);
    } else if (role == WAIT && now_ns >= __atomic_load_n(&due_ns, __ATOMIC_RELAXED)) {
        collect(0);
        uint64_t cost_ns = monotonic_ns() - now_ns;
        __atomic_store_n(&due_ns, now_ns + COLLECTING_RATIO * cost_ns, __ATOMIC_RELAXED);
    }
}

void calls_note(uint32_t domain, uint32_t id, const struct nv_call *call) {
    if (id >= MOST_CALLS) return;
    if (call->site == NV_API_ENTER) {
        if (!own.depth++) own.start_ns = monotonic_ns();
        return;
    }
    // The call that loaded the shim has an exit, but had no entry.
    if (!own.depth || --own.depth) return;
    uint64_t end_ns = monotonic_ns();
    struct known *entry = &known[domain - NV_DRIVER_API][id];
    // Two or three calls return a text or a struct instead of a status.
    int has_status = call->status && !strstr(call->name, "GetError") &&
                     !strstr(call->name, "CreateChannelDesc");
    int32_t status = has_status ? *call->status : 0;
    if (status == NOT_READY || (uint32_t)status >= TRACE_CUDA_ERRORS) status = 0;
    if (entry->role == BEGIN_CAPTURE && !status) __atomic_add_fetch(&captures, 1, __ATOMIC_RELAXED);
    if (entry->role == END_CAPTURE) __atomic_sub_fetch(&captures, 1, __ATOMIC_RELAXED);
    int is_captured = __atomic_load_n(&captures, __ATOMIC_RELAXED) > 0;
    trace_event((struct trace_event){
        .kind = EVENT_CALL,
        .type = entry->role == LAUNCH && !status && !is_captured,
        .name = name_of(entry, call->name),
        .monotonic_ns = own.start_ns,
        .value = end_ns,
        .detail = status ? -(TRACE_CUDA_ERRORS + status) : 0,
        .more = call->correlation,
    });
    collect_early(entry->role, status, end_ns);
}

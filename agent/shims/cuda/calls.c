// Times the program's CUDA calls, and tells the collector which of them launch or wait.
#include "calls.h"

#include <fnmatch.h>
#include <pthread.h>
#include <string.h>

#include "collector.h"
#include "commands.h"
#include "library.h"
#include "log/capture.h"
#include "measuring.h"
#include "stack/stack.h"
#include "torch.h"

#define MOST_CALLS 2048
#define NOT_READY 600  // The answer to a query, not a failure.
// A call's status is minus the sum of this and its error. See vendors/nvidia/errors.py.
#define FIRST_STATUS 0x100000

enum role {
    PLAIN,
    IGNORED,
    LAUNCH,
    TRANSFER,
    WAITING_TRANSFER,
    BATCH,
    WAIT,
    QUERY,
    ALLOCATION,
    FREE,
    BEGIN_CAPTURE,
    END_CAPTURE,
    START_PROFILER,
    STOP_PROFILER,
    ROLE_COUNT,
};

static const uint8_t call_types[ROLE_COUNT] = {
    [LAUNCH] = CALL_MAKES_COMMAND,
    [TRANSFER] = CALL_MAY_MAKE_COMMAND,
    [WAITING_TRANSFER] = CALL_MAY_MAKE_COMMAND,
    [BATCH] = CALL_MAKES_COMMANDS,
};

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
    {"cuKernelGetAttribute", IGNORED},
    {"cu*GetErrorString*", IGNORED},
    {"__*", IGNORED},
    {"cu*LaunchKernel*", LAUNCH},
    {"cu*LaunchCooperativeKernel*", LAUNCH},
    {"cu*GraphLaunch*", BATCH},
    {"cudaMemcpy*Batch*", BATCH},
    {"cuMemcpy*Batch*", BATCH},
    {"cudaMemcpy*Async*", TRANSFER},
    {"cuMemcpy*Async*", TRANSFER},
    {"cudaMemcpy*", WAITING_TRANSFER},
    {"cuMemcpy*", WAITING_TRANSFER},
    {"cudaMemset*", TRANSFER},
    {"cuMemset*", TRANSFER},
    {"cu*Synchronize*", WAIT},
    {"cu*StreamQuery*", QUERY},
    {"cu*EventQuery*", QUERY},
    {"cudaMalloc*", ALLOCATION},
    {"cuMemAlloc*", ALLOCATION},
    {"cuMemCreate*", ALLOCATION},
    {"cudaFree*", FREE},
    {"cuMemFree*", FREE},
    {"cu*StreamBeginCapture*", BEGIN_CAPTURE},
    {"cu*StreamEndCapture*", END_CAPTURE},
    {"cu*ProfilerStart*", START_PROFILER},
    {"cu*ProfilerStop*", STOP_PROFILER},
};

// These cannot be made while kernels are measured, because they run kernels unseen, make the GPU
// wait for the program, or take the context away.
static const char *const window_enders[] = {
    "cu*GraphLaunch*",  "cu*BeginCapture*", "cu*LaunchHostFunc*", "cu*AddCallback*",
    "cu*StreamWaitValue*", "cu*BatchMemOp*", "cu*WaitExternal*",  "cudaDeviceReset*",
    "cu*CtxDestroy*",   "cuDevicePrimaryCtxRe[sl]e*",
};

static struct known {
    text_id name;
    enum role role;
    int ends_window;
} known[2][MOST_CALLS];

static __thread struct {
    uint32_t depth;  // The runtime's own calls of the driver are part of the program's call.
    uint32_t subscriptions;
    text_id stack;  // If it had to be taken before the call.
    uint32_t measuring_depth;  // Of the call that measuring.c has been told of, or 0.
    uint64_t start_ns;  // Or 0, if the call began while tracing was off.
} this_thread;

static uint32_t subscriptions;  // A call that is under way as one ends has an entry, but no exit.
static int is_switched_on;
static uint32_t profiler_range;  // What capture_begin returned, or 0.

static enum role role_of(const char *name) {
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (!fnmatch(roles[i].pattern, name, 0)) return roles[i].role;
    return PLAIN;
}

static int is_window_ender(const char *name) {
    for (size_t i = 0; i < sizeof window_enders / sizeof *window_enders; i++)
        if (!fnmatch(window_enders[i], name, 0)) return 1;
    return 0;
}

static int is_of_profiler(enum role role) { return role == START_PROFILER || role == STOP_PROFILER; }

static int is_always_watched(enum role role) {
    return is_of_profiler(role) || role == BEGIN_CAPTURE || role == END_CAPTURE;
}

void calls_attach(void *subscriber) {
    profiler_range = 0;
    for (uint32_t domain = NV_DRIVER_API; domain <= NV_RUNTIME_API; domain++) {
        for (uint32_t id = 1; id < MOST_CALLS; id++) {
            const char *name = NULL;
            struct known *entry = &known[domain - NV_DRIVER_API][id];
            entry->role = cupti.GetCallbackName(domain, id, &name) || !name ? IGNORED : role_of(name);
            entry->ends_window = measuring_is_asked() && name && is_window_ender(name);
            if (is_always_watched(entry->role)) cupti.EnableCallback(1, subscriber, domain, id);
        }
    }
}

void calls_switch(void *subscriber, int is_on) {
    __atomic_store_n(&is_switched_on, is_on, __ATOMIC_SEQ_CST);
    for (uint32_t domain = NV_DRIVER_API; is_on && domain <= NV_RUNTIME_API; domain++)
        for (uint32_t id = 1; id < MOST_CALLS; id++)
            if (known[domain - NV_DRIVER_API][id].role != IGNORED)
                cupti.EnableCallback(1, subscriber, domain, id);
}

void calls_forget(void) {
    __atomic_add_fetch(&subscriptions, 1, __ATOMIC_RELAXED);
    while (commands_are_captured()) commands_note_capture(-1);
}

int calls_mark_ranges(void) {
    const char *name = capture_name();
    return name && !strcasecmp(name, "cuda");
}

// These calls do not nest, and the runtime's may make the driver's.
static void note_profiler(enum role role) {
    if (!trace_is_read() || !calls_mark_ranges()) return;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    if (role == START_PROFILER && !profiler_range) profiler_range = capture_begin();
    if (role == STOP_PROFILER && profiler_range) capture_end(profiler_range), profiler_range = 0;
    pthread_mutex_unlock(&lock);
}

// Returns the call's name as the programmer wrote it, without a suffix for its version or stream.
static text_id name_of(struct known *entry, const char *name) {
    text_id id = __atomic_load_n(&entry->name, __ATOMIC_RELAXED);
    struct name *made = id ? NULL : name_entry(name, strcspn(name, "_"));
    if (made) __atomic_store_n(&entry->name, id = made->id, __ATOMIC_RELAXED);
    return id;
}

static int is_fault(int32_t status) {
    return status == 700 || status == 702 || status == 710 || (status >= 714 && status <= 719);
}

static int has_waited(enum role role, int32_t status) {
    return role == WAIT || role == WAITING_TRANSFER || (role == QUERY && status != NOT_READY);
}

// Allocating and freeing can wait for the GPU too. A loop may query millions of times.
static int needs_stack(enum role role) {
    return call_types[role] != CALL_PLAIN || role == WAIT || role == ALLOCATION || role == FREE;
}

// The log's state changes before CUPTI's does, and a launch in between would have no command.
static int is_traced(void) {
    return __atomic_load_n(&is_switched_on, __ATOMIC_RELAXED) && trace_is_on();
}

static void enter(uint32_t domain, struct known *entry, const struct nv_call *call) {
    if (!this_thread.depth++) {
        this_thread.stack = 0, this_thread.start_ns = is_traced() ? monotonic_ns() : 0;
        if (this_thread.start_ns && call_types[entry->role]) commands_want(call->correlation);
        if (this_thread.start_ns && entry->role == LAUNCH && measuring_is_asked())
            this_thread.stack = stack_of_call(name_of(entry, call->name));
    }
    if (!measuring_is_asked() || this_thread.measuring_depth) return;
    if (entry->ends_window)
        measuring_before_other(&this_thread.start_ns);
    else if (entry->role == LAUNCH && domain == NV_DRIVER_API)
        measuring_before_launch(call, this_thread.stack, &this_thread.start_ns);
    else
        return;
    this_thread.measuring_depth = this_thread.depth;
}

static void write_call(struct known *entry, const struct nv_call *call, int32_t status, uint64_t end_ns) {
    struct trace_event event = {
        .kind = EVENT_CALL,
        .type = status || commands_are_captured() ? CALL_PLAIN : call_types[entry->role],
        .name = name_of(entry, call->name),
        .monotonic_ns = this_thread.start_ns,
        .value = end_ns,
        .detail = status ? -(FIRST_STATUS + status) : 0,
        .more = call->correlation,
    };
    // Taken after the call, the stack does not delay the GPU.
    if (needs_stack(entry->role)) stack_attach(&event, this_thread.stack ?: stack_of_call(event.name));
    trace_event(event);
}

// Takes the exit from a call that the program made itself.
static void finish(struct known *entry, const struct nv_call *call) {
    if (!trace_is_read() || (!this_thread.start_ns && !is_traced())) return;
    uint64_t end_ns = monotonic_ns();
    // Two or three calls return a text or a struct instead of a status.
    int has_status = call->status && !strstr(call->name, "GetError") &&
                     !strstr(call->name, "CreateChannelDesc");
    int32_t status = has_status ? *call->status : 0;
    int is_after_wait = has_waited(entry->role, status);
    if (status == NOT_READY || (uint32_t)status >= FIRST_STATUS) status = 0;
    if (this_thread.start_ns && trace_is_on()) write_call(entry, call, status, end_ns);
    torch_note_thread();
    if (entry->role == ALLOCATION) torch_watch();  // PyTorch allocates before its first backward().
    // During a capture, another stream's commands still run.
    if (call_types[entry->role] != CALL_PLAIN) collector_after_command();
    if (is_fault(status))
        collector_after_fault();
    else if (is_after_wait)
        collector_after_wait(end_ns);
}

void calls_note(uint32_t domain, uint32_t id, const struct nv_call *call) {
    if (id >= MOST_CALLS || (measuring_is_asked() && measuring_is_calling())) return;
    struct known *entry = &known[domain - NV_DRIVER_API][id];
    if (is_of_profiler(entry->role)) {
        if ((call->site == NV_API_ENTER) == (entry->role == STOP_PROFILER)) note_profiler(entry->role);
        return;
    }
    if (this_thread.subscriptions != subscriptions)
        this_thread.subscriptions = subscriptions, this_thread.depth = 0;
    if (call->site == NV_API_ENTER) return enter(domain, entry, call);
    // The call that loaded the shim has an exit, but had no entry.
    if (!this_thread.depth) return;
    if (this_thread.depth == 1 && entry->role == BEGIN_CAPTURE && !*call->status) commands_note_capture(1);
    if (this_thread.depth == 1 && entry->role == END_CAPTURE) commands_note_capture(-1);
    if (this_thread.depth == this_thread.measuring_depth)
        measuring_after_call(call), this_thread.measuring_depth = 0;
    if (!--this_thread.depth) finish(entry, call);
}

// With -DLIBRARY: a stand-in for CUPTI, which holds records until it is asked for them, as the real
// one does. Without: a program that gives it work, and then leaves in the way that argv[1] names.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cuda/cupti_abi.h"

enum call { LAUNCH = 1, COPY, FILL, GRAPH, WAIT, ALLOCATE, START, STOP, CALL_COUNT };
void call(enum call id);

#ifdef LIBRARY
static const char *const names[] = {NULL, "cudaLaunchKernel_v7000", "cudaMemcpyAsync_v3020",
                                    "cudaMemsetAsync_v3020", "cudaGraphLaunch_v10000",
                                    "cudaDeviceSynchronize_v3020", "cudaMalloc_v3020",
                                    "cudaProfilerStart_v4000", "cudaProfilerStop_v4000"};
union record {
    struct nv_kernel kernel;
    struct nv_transfer transfer;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nv_callback *callback;
static nv_give_buffer *give;
static nv_take_buffer *take;
static uint64_t (*now_ns)(void);
static uint8_t *buffer;
static size_t size, used;
static int delay_us, is_watched[CALL_COUNT], is_tracing;

#ifndef VERSION
#define VERSION 130001
#endif

int cuptiGetVersion(uint32_t *version) { return *version = VERSION, 0; }
int cuptiSubscribe(void **handle, nv_callback *given, void *) {
    *handle = &callback;
    return callback ? NV_MULTIPLE_SUBSCRIBERS : (callback = given, 0);
}
int cuptiSubscribe_v2(void **, nv_callback *given, void *, void *) {
    return callback ? NV_MULTIPLE_SUBSCRIBERS : (callback = given, 0);
}
int cuptiUnsubscribe(void *) { return memset(is_watched, 0, sizeof is_watched), callback = NULL, 0; }
int cuptiEnableCallback(uint32_t is_on, void *, uint32_t domain, uint32_t id) {
    return domain == NV_RUNTIME_API && id < CALL_COUNT ? is_watched[id] = is_on, 0 : 0;
}
int cuptiActivityEnable(uint32_t kind) { return is_tracing |= kind == NV_MEMCPY, 0; }
int cuptiActivityDisable(uint32_t kind) { return is_tracing &= kind != NV_MEMCPY, 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return now_ns = clock, 0; }
int cuptiActivityRegisterCallbacks(nv_give_buffer *g, nv_take_buffer *t) {
    return give = g, take = t, 0;
}
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
    return domain == NV_RUNTIME_API && id < CALL_COUNT ? *name = names[id], 0 : 1;
}
int cuptiActivityGetNextRecord(uint8_t *start, size_t length, uint8_t **record) {
    *record = *record ? *record + sizeof(union record) : start;
    return *record >= start + length;
}
int cuptiActivityFlushAll(uint32_t) {
    if (delay_us) usleep(delay_us);
    pthread_mutex_lock(&lock);
    if (buffer) take(NULL, 0, buffer, size, used);
    buffer = NULL, used = 0;
    pthread_mutex_unlock(&lock);
    return 0;
}
#define IDLE(name) \
    int cupti##name() { return 0; }
IDLE(GetDeviceId) IDLE(ActivitySetAttribute)
IDLE(ActivityGetNumDroppedRecords) IDLE(ProfilerInitialize) IDLE(PmSamplingGetCounterAvailability)
IDLE(GetCubinCrc) IDLE(PCSamplingEnable) IDLE(PCSamplingDisable) IDLE(PCSamplingGetNumStallReasons)
IDLE(PCSamplingGetStallReasons) IDLE(PCSamplingSetConfigurationAttribute) IDLE(PCSamplingGetData)

static void add(enum call id, uint32_t correlation) {
    uint64_t time_ns = now_ns();
    union record record = {.kernel = {.kind = NV_CONCURRENT_KERNEL, .start = time_ns,
                                      .end = time_ns + 1, .correlation = correlation, .name = "step"}};
    if (id == COPY || id == FILL)
        record.transfer = (struct nv_transfer){id == COPY ? NV_MEMCPY : NV_MEMSET, .bytes = 4,
                                               time_ns, time_ns, .correlation = correlation};
    if (!buffer) give(&buffer, &size, &(size_t){0});
    memcpy(buffer + used, &record, sizeof record);
    used += sizeof record;
}

void call(enum call id) {
    static uint32_t last;
    uint32_t number = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED);
    struct nv_call data = {NV_API_ENTER, names[id], .status = &(int32_t){0}, .correlation = number};
    nv_callback *client = is_watched[id] ? callback : NULL;
    if (client) client(NULL, NV_RUNTIME_API, id, &data);
    pthread_mutex_lock(&lock);
    for (int i = 0; is_tracing && i < (id == GRAPH ? 3 : id < WAIT); i++) add(id, number);
    pthread_mutex_unlock(&lock);
    data.site = !NV_API_ENTER;
    if (client) client(NULL, NV_RUNTIME_API, id, &data);
}

int is_in_use(void) { return is_tracing; }

void slow_down(int microseconds) { delay_us = microseconds; }

// After this nothing more can be collected, as when a thread is stopped inside CUPTI.
void freeze(void) {
    pthread_mutexattr_t nested;
    pthread_mutexattr_init(&nested), pthread_mutexattr_settype(&nested, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&lock, &nested), pthread_mutex_lock(&lock);
}
#else
void freeze(void), slow_down(int);
int is_in_use(void);

static void work(void) { call(LAUNCH), call(COPY), call(FILL), call(GRAPH); }
static void killed_from_outside(void) { syscall(SYS_kill, getpid(), SIGKILL); }

// Makes a call for each letter of its input, and answers each line with whether CUPTI is in use.
static int serve(void) {
    for (char letter; read(STDIN_FILENO, &letter, 1) == 1;) {
        if (letter == '\n' && write(STDOUT_FILENO, is_in_use() ? "used\n" : "free\n", 5) < 0) return 1;
        if (letter == 'w') work(), call(WAIT);
        if (letter == 's') usleep(400000);
        if (letter == '[' || letter == ']') call(letter == '[' ? START : STOP);
    }
    return 0;
}

int main(int, char **argv) {
    void *shim = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_LAZY);
    ((int (*)(void))dlsym(shim, "InitializeInjection"))();
#define IS(way) !strcmp(argv[1], way)
    if (IS("stuck")) freeze();
    if (IS("serve")) return serve();
    work();
    if (!vfork()) _exit(0);  // A child that shares this memory must not end the collecting.
    wait(NULL);
    if (IS("exec")) execl("/missing", "missing", NULL);
    work();
    if (IS("_exit") || IS("stuck")) _exit(7);
    if (IS("quick_exit")) quick_exit(7);
    if (IS("abort")) abort();
    if (IS("kill")) kill(getpid(), SIGKILL);
    if (IS("raise")) raise(SIGTERM);
    if (IS("exec"))
        execle("/bin/sh", "sh", "-c", "exit $STATUS", NULL, (char *[]){"STATUS=7", NULL});
    if (IS("waited")) call(WAIT), killed_from_outside();
    if (IS("answered")) {
        // A slow collection uses up what waits may spend.
        slow_down(50000), call(WAIT), slow_down(0);
        call(LAUNCH), call(WAIT);
        if (write(STDOUT_FILENO, "done\n", 5)) killed_from_outside();
    }
    return 1;
}
#endif

// A stand-in for the driver and for CUPTI with its range profiler. `launch` says how a launch ran.
#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "cuda/cupti_abi.h"
#include "cuda/ranges_abi.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static nv_callback *callback;
static nv_give_buffer *give;
static nv_take_buffer *take;
static uint64_t (*now_ns)(void);
static uint8_t *buffer;
static size_t size, used, ranges, room;
static int is_timing, is_enabled, is_started, set;
int windows;
volatile int is_waiting;  // The kernel "listener" runs until the program clears this.

#define IDLE(name) \
    int name() { return 0; }
IDLE(cuCtxSetCurrent) IDLE(cuCtxPushCurrent_v2) IDLE(cuCtxPopCurrent_v2)
IDLE(cuptiUnsubscribe) IDLE(cuptiEnableCallback) IDLE(cuptiGetDeviceId) IDLE(cuptiActivitySetAttribute)
IDLE(cuptiActivityGetNumDroppedRecords) IDLE(cuptiProfilerInitialize) IDLE(cuptiGetCubinCrc)
IDLE(cuptiPmSamplingGetCounterAvailability) IDLE(cuptiPCSamplingEnable) IDLE(cuptiPCSamplingDisable)
IDLE(cuptiPCSamplingGetNumStallReasons) IDLE(cuptiPCSamplingGetStallReasons) IDLE(cuptiPCSamplingGetData)
IDLE(cuptiPCSamplingSetConfigurationAttribute) IDLE(cuptiDeviceGetChipName)
IDLE(cuptiProfilerHostDeinitialize) IDLE(cuptiProfilerHostConfigAddMetrics)
IDLE(cuptiProfilerHostGetConfigImage) IDLE(cuptiRangeProfilerDecodeData)

int cuCtxSynchronize(void) {
    while (is_waiting) usleep(1000);
    return 0;
}
int cuptiGetVersion(uint32_t *version) { return *version = 130001, 0; }
int cuptiSubscribe(void **handle, nv_callback *given, void *) { return *handle = &set, callback = given, 0; }
int cuptiActivityEnable(uint32_t kind) { return is_timing |= kind == NV_CONCURRENT_KERNEL, 0; }
int cuptiActivityDisable(uint32_t kind) { return is_timing &= kind != NV_CONCURRENT_KERNEL, 0; }
int cuptiActivityRegisterTimestampCallback(uint64_t (*clock)(void)) { return now_ns = clock, 0; }
int cuptiActivityRegisterCallbacks(nv_give_buffer *g, nv_take_buffer *t) { return give = g, take = t, 0; }
int cuptiGetCallbackName(uint32_t domain, uint32_t id, const char **name) {
    return *name = "cuLaunchKernel", domain != NV_DRIVER_API || id != 1;
}
int cuptiActivityGetNextRecord(uint8_t *start, size_t length, uint8_t **record) {
    *record = *record ? *record + sizeof(struct nv_kernel) : start;
    return *record >= start + length;
}

static void hand_back(void) {
    if (buffer) take(NULL, 0, buffer, size, used);
    buffer = NULL, used = 0;
}
int cuptiActivityFlushAll(uint32_t) {
    return pthread_mutex_lock(&lock), hand_back(), pthread_mutex_unlock(&lock);
}

// A set's number is its one metric's name.
#define REQUEST(name, ...) \
    int cupti##name(struct nv_request *request) { uintptr_t *a = request->arguments; return __VA_ARGS__, 0; }
REQUEST(ProfilerHostInitialize, a[3] = 1)
REQUEST(ProfilerHostGetConfigImageSize, a[1] = 1)
REQUEST(RangeProfilerEnable, assert(!is_enabled++), windows++)
REQUEST(RangeProfilerDisable, assert(is_enabled-- && !is_started))
REQUEST(RangeProfilerGetCounterDataSize, set = **(char **)a[1] - '0', room = a[3], a[5] = 1)
REQUEST(RangeProfilerCounterDataImageInitialize, ranges = 0)
REQUEST(RangeProfilerSetConfig, assert(is_enabled && !is_started))
REQUEST(RangeProfilerStart, assert(!is_timing && !is_started++))
REQUEST(RangeProfilerStop, assert(is_started--))
REQUEST(RangeProfilerGetCounterDataInfo, a[2] = ranges)
REQUEST(ProfilerHostEvaluateToGpuValues, assert(a[3] < ranges), *(double *)a[6] = 1)

// Returns the set that the launch gave, or -1 if it was timed, or -2 if neither.
int launch(const char *name, uint32_t blocks) {
    static uint32_t last;
    struct nv_launch parameters = {.size = {{blocks, 1, 1}, {32, 1, 1}}};
    struct nv_call call = {NV_API_ENTER, "cuLaunchKernel", &parameters, &(int32_t){0}, name, &set,
                           .correlation = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED)};
    callback(NULL, NV_DRIVER_API, 1, &call);
    pthread_mutex_lock(&lock);
    int outcome = is_started ? set : is_timing ? -1 : -2;
    is_waiting |= !strcmp(name, "listener");
    assert(!is_started || (ranges++ < room && !is_waiting));
    if (is_timing) {
        if (used + sizeof(struct nv_kernel) > size) hand_back();
        if (!buffer) give(&buffer, &size, &(size_t){0});
        uint64_t time_ns = now_ns();
        *(struct nv_kernel *)(buffer + used) = (struct nv_kernel){
            NV_CONCURRENT_KERNEL, .start = time_ns, .end = time_ns + 1, .grid = {blocks, 1, 1},
            .block = {32, 1, 1}, .correlation = call.correlation, .name = strdup(name)};
        used += sizeof(struct nv_kernel);
    }
    pthread_mutex_unlock(&lock);
    call.site = !NV_API_ENTER;
    callback(NULL, NV_DRIVER_API, 1, &call);
    return outcome;
}

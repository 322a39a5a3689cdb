// Drives CUPTI's range profiler. See ranges.h.
#include "ranges.h"

#include <stdlib.h>
#include <string.h>

#include "library.h"
#include "ranges_abi.h"

#define SETS_VARIABLE "CARDPROF_GPU_SETS"  // See common/nvidia/cupti.py.
#define MOST_METRICS 128                   // In one set.

#define DECLARE(name, type, bytes) static struct function name = {"cupti" #name, bytes, NULL};
struct function {
    const char *name;
    size_t bytes;
    uint32_t (*call)(struct nv_request *);
};
NV_RANGE_FUNCTIONS(DECLARE)

static struct set {
    const char *metrics[MOST_METRICS];
    uintptr_t count, host, configuration_bytes;
    void *configuration;
} sets[MOST_SETS], *current;

static struct nv_request answer;  // The last request, with what CUPTI has filled in.
static uintptr_t profiler, image_bytes;
static uint32_t configured_device;
static void *image;

static uint32_t call(struct function *function, struct nv_request request) {
    if (!(function->call = function->call ?: cupti_function(function->name))) return NV_NOT_SUPPORTED;
    answer = request, answer.size = offsetof(struct nv_request, arguments) + function->bytes;
    return function->call(&answer);
}
#define ASK(name, ...) call(&name, (struct nv_request){.arguments = {__VA_ARGS__}})
#define AT(pointer) ((uintptr_t)(pointer))

static void forget_configurations(void) {
    for (struct set *set = sets; set < sets + MOST_SETS; set++) {
        if (set->host) ASK(ProfilerHostDeinitialize, set->host);
        free(set->configuration);
        set->host = 0, set->configuration = NULL;
    }
}

unsigned ranges_attach(void) {
    static char *names;
    forget_configurations();
    free(names);
    char *rest = names = strdup(trace_setting(SETS_VARIABLE) ?: "");
    unsigned count = 0;
    for (char *listed; count < MOST_SETS && (listed = strsep(&rest, ";")) && *listed; count++)
        for (sets[count].count = 0; listed && sets[count].count < MOST_METRICS;)
            sets[count].metrics[sets[count].count++] = strsep(&listed, ",");
    return count;
}

static uint32_t configure(struct set *set, uint32_t device) {
    uint32_t status = ASK(DeviceGetChipName, device)
                          ?: ASK(ProfilerHostInitialize, NV_FOR_RANGES, answer.arguments[1]);
    if (status) return status;
    set->host = answer.arguments[3];
    status = ASK(ProfilerHostConfigAddMetrics, set->host, AT(set->metrics), set->count)
                 ?: ASK(ProfilerHostGetConfigImageSize, set->host);
    if (status) return status;
    if (!(set->configuration = malloc(set->configuration_bytes = answer.arguments[1])))
        return NV_OUT_OF_MEMORY;
    return ASK(ProfilerHostGetConfigImage, set->host, set->configuration_bytes, AT(set->configuration));
}

static uint32_t make_image(const struct set *set) {
    uint32_t status = ASK(RangeProfilerGetCounterDataSize, profiler, AT(set->metrics), set->count,
                          MOST_RANGES, MOST_RANGES);
    return status ?: (image = calloc(1, image_bytes = answer.arguments[5])) ? 0 : NV_OUT_OF_MEMORY;
}

uint32_t ranges_resume(void) {
    // Nothing is ever replayed: each set takes one pass.
    uintptr_t mode = NV_AUTO_RANGE | (uintptr_t)NV_USER_REPLAY << 32, one_level = 1 | 1 << 16;
    return ASK(RangeProfilerCounterDataImageInitialize, profiler, image_bytes, AT(image))
               ?: ASK(RangeProfilerSetConfig, profiler, current->configuration_bytes,
                      AT(current->configuration), image_bytes, AT(image), mode, MOST_RANGES,
                      one_level, 0, 1)
               ?: ASK(RangeProfilerStart, profiler);
}

// A profiler that is given another set reads nothing, so each window has its own.
void ranges_end(void) {
    ASK(RangeProfilerDisable, profiler);
    free(image), image = NULL;
}

uint32_t ranges_begin(void *context, uint32_t device, unsigned set) {
    if (device != configured_device) forget_configurations(), configured_device = device;
    current = &sets[set];
    uint32_t status = current->host ? 0 : ASK(ProfilerInitialize, 0) ?: configure(current, device);
    if (status) return forget_configurations(), status;
    if ((status = ASK(RangeProfilerEnable, AT(context)))) return status;
    profiler = answer.arguments[1];
    if ((status = make_image(current) ?: ranges_resume())) ranges_end();
    return status;
}

static uint32_t write_values(size_t range, uint32_t correlation) {
    double values[MOST_METRICS];
    uint32_t status = ASK(ProfilerHostEvaluateToGpuValues, current->host, AT(image), image_bytes,
                          range, AT(current->metrics), current->count, AT(values));
    struct trace_event event = {.kind = EVENT_VALUE, .monotonic_ns = monotonic_ns(), .more = correlation};
    for (size_t i = 0; i < current->count && !status; i++) {
        event.name = name_id(current->metrics[i]);
        memcpy(&event.value, &values[i], sizeof event.value);
        trace_event(event);
    }
    return status;
}

uint32_t ranges_read(const uint32_t *correlations, size_t count) {
    uint32_t status = ASK(RangeProfilerStop, profiler)
                          ?: ASK(RangeProfilerDecodeData, profiler)
                          ?: ASK(RangeProfilerGetCounterDataInfo, AT(image), image_bytes);
    // Only their order says which range is which launch.
    if (!status && answer.arguments[2] != count)
        report_problem(PROBLEM_UNMATCHED, count, NULL), count = 0;
    for (size_t i = 0; i < count && !status; i++)
        if (correlations[i]) status = write_values(i, correlations[i]);
    return status;
}

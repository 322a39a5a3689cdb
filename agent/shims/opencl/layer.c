// The OpenCL layer, loaded through OPENCL_LAYERS. It times every call, and hands some to hooks.
// In a program that is neither launched nor prepared, it only announces the code that is compiled.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "saving.h"
#include "shim.h"

static hook get_extension;

static hook *const hooks[CALL_COUNT] = {
    [AT_clCreateCommandQueue] = create_queue,
    [AT_clCreateCommandQueueWithProperties] = create_queue_with_properties,
    [AT_clGetCommandQueueInfo] = collect_and_get_queue_info,
    [AT_clGetEventProfilingInfo] = get_profiling_info_and_collect,
    [AT_clGetEventInfo] = get_event_info,
    [AT_clFinish] = finish,
    [AT_clWaitForEvents] = wait_for_events,
    [AT_clReleaseKernel] = release_kernel,
    // An event that the shim still holds may hold these objects in turn.
    [AT_clGetContextInfo] = after_collecting,
    [AT_clGetMemObjectInfo] = after_collecting,
    [AT_clReleaseContext] = after_collecting,
    [AT_clReleaseCommandQueue] = after_collecting,
    [AT_clReleaseMemObject] = after_collecting,
    [AT_clCreateBuffer] = create_memory,
    [AT_clCreateBufferWithProperties] = create_memory,
    [AT_clCreateImage] = create_memory,
    [AT_clCreateImageWithProperties] = create_memory,
    [AT_clCreateImage2D] = create_memory,
    [AT_clCreateImage3D] = create_memory,
    [AT_clSVMAlloc] = allocate_shared,
    [AT_clSVMFree] = free_shared,
    [AT_clCreateProgramWithSource] = create_program,
    [AT_clCreateProgramWithBinary] = create_program,
    [AT_clCreateProgramWithIL] = create_program,
    [AT_clCreateProgramWithBuiltInKernels] = create_program,
    [AT_clBuildProgram] = build_program,
    [AT_clCompileProgram] = build_program,
    [AT_clLinkProgram] = build_program,
    [AT_clRetainProgram] = retain_program,
    [AT_clReleaseProgram] = release_program,
    [AT_clGetProgramBuildInfo] = get_build_info,
    [AT_clGetExtensionFunctionAddressForPlatform] = get_extension,
    [AT_clCreateCommandBufferKHR] = create_command_buffer,
    [AT_clRetainCommandBufferKHR] = retain_command_buffer,
    [AT_clReleaseCommandBufferKHR] = release_command_buffer,
    [AT_clCommandNDRangeKernelKHR] = record_kernel,
    [AT_clEnqueueCommandBufferKHR] = enqueue_command_buffer,
};

static int only_collects(enum call_number number) {
    hook *its = hooks[number];
    return its == finish || its == wait_for_events || its == get_event_info ||
           its == after_collecting;
}

// Returns whether a call can go straight to the runtime, because nothing is traced.
static inline int is_skipped(enum call_number number) {
    if (trace_is_on() || changes_jit_objects(number) || is_saving) return 0;
    return !hooks[number] ||
           (only_collects(number) && !__atomic_load_n(&pending_count, __ATOMIC_RELAXED));
}

// The number comes apart from the call, so that the compiler knows the hook, and can inline it.
static word traced(enum call_number number, struct call *call) {
    int is_on = trace_is_on();
    if (changes_jit_objects(number))
        watch_jit_objects(call, trace_is_possible() && hooks[number] ? hooks[number] : pass_on);
    else if (hooks[number])
        hooks[number](call);
    else if (!is_on || !is_command(number))
        pass_on(call);
    else if (is_saving && number == AT_clEnqueueNDRangeKernel)
        launch_and_save(call, enqueue);
    else
        enqueue(call);
    if (is_saving) note_for_saving(call);
    if (!is_on) return call->result;
    struct trace_event event = {EVENT_CALL,     call->has_command, 0, call_name(number),
                                call->start_ns, call->end_ns,      call->status, 0};
    stack_attach(&event, call->stack);
    trace_event(event);
    return call->result;
}

// A runtime's launch evicts the shim's code and return addresses from the processor, so every
// function on the way costs a miss. These are each compiled into one, but for what is SELDOM.
__attribute__((flatten)) static word traced_clEnqueueNDRangeKernel(ARGUMENTS_9(word)),
    traced_clFinish(ARGUMENTS_1(word)), traced_clWaitForEvents(ARGUMENTS_2(word));

#define CALL(place, name, count, status)                                                \
    static word traced_##name(ARGUMENTS_##count(word)) {                                \
        if (is_skipped(AT_##name))                                                      \
            return ((word (*)())(void (*)(void))next[AT_##name])(ARGUMENTS_##count());  \
        struct call call = {.number = AT_##name, .a = {ARGUMENTS_##count()}};           \
        return traced(AT_##name, &call);                                                \
    }
#include "calls.h"
EXTENSIONS
#undef CALL

static void *const wrappers[CALL_COUNT] = {
#define CALL(place, name, count, status) [AT_##name] = traced_##name,
#include "calls.h"
    EXTENSIONS
#undef CALL
};

// One vendor's version of each extension is traced: the first that is asked for.
static void get_extension(struct call *call) {
    pass_on(call);
    for (int number = DISPATCH_ENTRIES; call->result && number < CALL_COUNT; number++) {
        if (strcmp((const char *)call->a[1], call_text(number))) continue;
        opencl_function known = NULL, found = (opencl_function)call->result;
        __atomic_compare_exchange_n(&next[number], &known, found, 0, __ATOMIC_RELEASE,
                                    __ATOMIC_ACQUIRE);
        if (!known || known == found) call->result = (word)wrappers[number];
    }
}

EXPORT int32_t clGetLayerInfo(uint32_t what, size_t room, void *value, size_t *size_out) {
    static const uint32_t version = OCL_LAYER_API_VERSION_100;
    static const char name[] = "cardprof";
    size_t size = what == OCL_LAYER_NAME ? sizeof name : sizeof version;
    if ((what != OCL_LAYER_NAME && what != OCL_LAYER_API_VERSION) || (value && room < size))
        return OCL_INVALID_VALUE;
    if (value) memcpy(value, what == OCL_LAYER_NAME ? (const void *)name : &version, size);
    if (size_out) *size_out = size;
    return 0;
}

// Other calls find their vendor through their first argument, so any loader can serve them.
static int depends_on_loader(int number) {
    return number <= AT_clGetDeviceIDs || number == AT_clCreateContextFromType ||
           number == AT_clGetExtensionFunctionAddress || number == AT_clUnloadCompiler;
}

// `next` points into it for as long as the process lives, even if the program closes it.
static void pin(opencl_function function) {
    Dl_info info;
    if (dladdr((void *)function, &info)) dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

// A stack is to end in the program's call, whether or not the loader has left a frame after it.
static void leave_out_if_loader(const void *address) {
    Dl_info info;
    const char *name = dladdr(address, &info) && info.dli_fname ? info.dli_fname : "";
    if (!strncmp(basename(name), "libOpenCL", strlen("libOpenCL"))) stack_leave_out(address);
}

// Runs once for each loader. Python packages bring their own, so a process may have several.
static int32_t start_layer(uint32_t count, const opencl_function *target, uint32_t *count_out,
                           const opencl_function **table_out, const void *caller) {
    opencl_function *table = calloc(DISPATCH_ENTRIES, sizeof *table);
    if (!target || !count_out || !table_out || !table) return free(table), OCL_INVALID_VALUE;
    *count_out = count < DISPATCH_ENTRIES ? count : DISPATCH_ENTRIES;
    for (uint32_t i = 0; i < *count_out; i++) {
        opencl_function known = NULL;
        __atomic_compare_exchange_n(&next[i], &known, target[i], 0, __ATOMIC_RELEASE,
                                    __ATOMIC_ACQUIRE);
        int is_wanted = trace_is_possible() || changes_jit_objects(i);
        int is_wrapped = is_wanted && wrappers[i] && target[i] && !(known && depends_on_loader(i));
        table[i] = is_wrapped ? (opencl_function)wrappers[i] : target[i];
    }
    if (count) pin(next[AT_clGetPlatformIDs]);
    leave_out_if_loader(caller);
    *table_out = table;
    return 0;
}

EXPORT int32_t clInitLayer(uint32_t count, const opencl_function *target, uint32_t *count_out,
                           const opencl_function **table_out) {
    return start_layer(count, target, count_out, table_out, __builtin_return_address(0));
}

// Newer loaders silently refuse a layer that lacks these two.
EXPORT int32_t clInitLayerWithProperties(uint32_t count, const opencl_function *target,
                                         uint32_t *count_out, const opencl_function **table_out,
                                         const void *properties) {
    (void)properties;
    return start_layer(count, target, count_out, table_out, __builtin_return_address(0));
}

EXPORT int32_t clDeinitLayer(void) { return 0; }

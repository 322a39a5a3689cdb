// Keeps what went into each build and what came out, which may exist nowhere else afterwards.
#include <stdlib.h>
#include <string.h>

#include "shim.h"
#include "includes.h"

// When the call returned. Its parts and its build share it, and so stay in order.
static __thread uint64_t moment_ns;

static void part(word program, enum part_type type, const char *path, const void *data,
                 size_t size) {
    struct trace_event event = {EVENT_PROGRAM, type, .monotonic_ns = moment_ns, .value = program};
    if ((data && size) || type == PART_NEW) record_of_build(event, path, data, size);
}

static void include_part(void *program, const char *path, const char *content, size_t size) {
    part((word)program, PART_INCLUDE, path, content, size);
}

// Returns the text too, for the caller to free.
static char *asked_part(word program, enum part_type type, const char *path, word object,
                        word device, word what) {
    size_t size;
    char *text = ask_whole(device ? AT_clGetProgramBuildInfo : AT_clGetProgramInfo, object, device,
                           what, &size);
    if (text) part(program, type, path, text, strlen(text));
    return text;
}

void create_program(struct call *call) {
    pass_on(call);
    moment_ns = call->end_ns;
    if (!call->result) return;
    const word *a = call->a;
    part(call->result, PART_NEW, NULL, NULL, 0);
    if (call->number == AT_clCreateProgramWithIL)
        part(call->result, PART_IL, NULL, (void *)a[1], a[2]);
    if (call->number == AT_clCreateProgramWithBinary)
        for (uint32_t i = 0; i < (uint32_t)a[1]; i++)
            part(call->result, PART_BINARY, NULL, ((void **)a[4])[i], ((size_t *)a[3])[i]);
}

static int wants_all_binaries(void) {
    const char *value = getenv("CARDPROF_KEEP_BINARIES");
    return value && *value && strcmp(value, "0");
}

static void keep_binaries(word program) {
    size_t size, *sizes = (size_t *)ask_whole(AT_clGetProgramInfo, program, 0,
                                              OCL_PROGRAM_BINARY_SIZES, &size);
    size_t count = size / sizeof *sizes;
    char **binaries = sizes ? calloc(count, sizeof *binaries) : NULL;
    int has_room = binaries != NULL;
    for (size_t i = 0; has_room && i < count; i++)
        has_room = (binaries[i] = malloc(sizes[i] + 1)) != NULL;
    int is_known =
        has_room && !ASK(clGetProgramInfo, program, OCL_PROGRAM_BINARIES, size, binaries, NULL);
    for (size_t i = 0; binaries && i < count; i++) {
        if (is_known) part(program, PART_BINARY, NULL, binaries[i], sizes[i]);
        free(binaries[i]);
    }
    free(binaries), free(sizes);
}

static void keep_inputs(const struct call *call, word program) {
    const word *a = call->a;
    const char *options = (const char *)a[3];
    if (options) part(program, PART_OPTIONS, NULL, options, strlen(options));
    char *source = asked_part(program, PART_SOURCE, NULL, program, 0, OCL_PROGRAM_SOURCE);
    if (source) find_includes(source, options, include_part, (void *)program);
    free(source);
    if (call->number == AT_clCompileProgram && a[5] && a[6])
        for (uint32_t i = 0; i < (uint32_t)a[4]; i++)
            free(asked_part(program, PART_INCLUDE, ((char **)a[6])[i], ((word *)a[5])[i], 0,
                            OCL_PROGRAM_SOURCE));
}

// Returns the status, which a call that was given a callback may not have told.
static int32_t keep_outputs(const struct call *call, word program) {
    size_t size;
    word *devices = (word *)ask_whole(AT_clGetProgramInfo, program, 0, OCL_PROGRAM_DEVICES, &size);
    int32_t status = call->status, is_running = 0;
    for (size_t i = 0; devices && i < size / sizeof *devices; i++) {
        int32_t state = 0;
        ASK_FOR(clGetProgramBuildInfo, state, program, devices[i], OCL_PROGRAM_BUILD_STATUS);
        if (state == OCL_BUILD_ERROR && !status) status = OCL_BUILD_PROGRAM_FAILURE;
        if (!(is_running |= state == OCL_BUILD_IN_PROGRESS))
            free(asked_part(program, PART_LOG, NULL, program, devices[i], OCL_PROGRAM_BUILD_LOG));
    }
    if (devices && !status && !is_running && call->number != AT_clCompileProgram) {
        free(asked_part(program, PART_KERNELS, NULL, program, 0, OCL_PROGRAM_KERNEL_NAMES));
        // Asked for binaries, PoCL spends half a second on compiling variants that never run.
        if (wants_all_binaries() || !is_pocl(devices[0])) keep_binaries(program);
    }
    free(devices);
    return status;
}

word build_callback(const struct call *call) {
    if (call->number == AT_clBuildProgram) return call->a[4];
    return call->a[call->number == AT_clLinkProgram ? 6 : 7];
}

void build_program(struct call *call) {
    int is_link = call->number == AT_clLinkProgram;
    word callback = build_callback(call);
    // The callback may release the program before the shim has read it.
    int is_held = callback && !is_link && !ASK(clRetainProgram, call->a[0]);
    if (is_link)
        pass_on(call);
    else
        build_with_lines(call);
    moment_ns = call->end_ns;
    word program = is_link ? call->result : call->a[0];
    int32_t status = call->status;
    int was_tried =
        !status || status == OCL_BUILD_PROGRAM_FAILURE || status == OCL_COMPILE_PROGRAM_FAILURE;
    if (is_link) part(program, PART_NEW, NULL, NULL, 0);
    if (is_link ? program && !callback : was_tried) {
        keep_inputs(call, program);
        status = keep_outputs(call, program);
    }
    record_of_build((struct trace_event){EVENT_BUILD, 0, 0, call_name(call->number), call->end_ns,
                                         program, status, (call->end_ns - call->start_ns) / 1000},
                    NULL, NULL, 0);
    if (is_held) ASK(clReleaseProgram, program);
}

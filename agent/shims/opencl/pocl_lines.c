// Has PoCL build kernels with source lines, and hides that from the program. The machine code
// stays the same.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "includes.h"
#include "shim.h"

// With -g alone, PoCL 3 links OpenCL's built-in functions with invalid debug information. When it
// reads such a program from its cache, LLVM complains on standard error and drops every line.
// The built-in functions are all declared `overloadable`, and the macro leaves them undescribed.
#define WORD "overloadable"
#define MACRO "-D" WORD "=" WORD ",nodebug"

int is_pocl(word device) { return is_of_platform(device, "Portable Computing Language"); }

// Sets the int at `breaks` if the text has the macro's word anywhere but in `__attribute__((`.
static void check_text(void *breaks, const char *path, const char *text, size_t size) {
    (void)path;
    const char *end = text + size;
    for (const char *at = text; (at = memmem(at, end - at, WORD, strlen(WORD))); at++)
        if (at - text < 2 || at[-1] != '(' || at[-2] != '(') *(int *)breaks = 1;
}

// Returns whether this is PoCL's build of a source that the added options leave as it is.
static int can_have_lines(const struct call *call, const char *options) {
    size_t size;
    word program = call->a[0];
    word *devices = (word *)ask_whole(AT_clGetProgramInfo, program, 0, OCL_PROGRAM_DEVICES, &size);
    int is_for_pocl = devices && is_pocl(devices[0]);
    free(devices);
    if (!is_for_pocl) return 0;
    char *source = ask_whole(AT_clGetProgramInfo, program, 0, OCL_PROGRAM_SOURCE, &size);
    int breaks = !source || !*source;
    if (!breaks) {
        check_text(&breaks, NULL, options, strlen(options));
        check_text(&breaks, NULL, source, strlen(source));
        find_includes(source, options, check_text, &breaks);
    }
    free(source);
    const word *headers = call->number == AT_clCompileProgram ? (word *)call->a[5] : NULL;
    for (uint32_t i = 0; headers && i < (uint32_t)call->a[4]; i++) {
        char *header = ask_whole(AT_clGetProgramInfo, headers[i], 0, OCL_PROGRAM_SOURCE, &size);
        if (header) check_text(&breaks, NULL, header, size);
        free(header);
    }
    return !breaks;
}

void build_with_lines(struct call *call) {
    word given = call->a[3];
    const char *options = given ? (const char *)given : "";
    char *longer = NULL;
    if (!can_have_lines(call, options) || asprintf(&longer, "-g " MACRO " %s", options) < 0)
        longer = NULL;
    if (longer) call->a[3] = (word)longer;
    pass_on(call);
    call->a[3] = given;
    free(longer);
}

void get_build_info(struct call *call) {
    size_t size, room = call->a[3], *size_out = (size_t *)call->a[5];
    char *value = (char *)call->a[4], *options = NULL;
    if ((uint32_t)call->a[2] == OCL_PROGRAM_BUILD_OPTIONS && call->a[1])
        options = ask_whole(AT_clGetProgramBuildInfo, call->a[0], call->a[1], call->a[2], &size);
    // PoCL answers with -g spelt out in Clang's terms. The program's options follow the macro.
    const char *programs = options ? strstr(options, MACRO) : NULL;
    if (programs) call->a[3] = call->a[4] = 0;
    pass_on(call);
    if (programs && !call->status) {
        programs += strlen(MACRO);
        if (*programs == ' ') programs++;
        size = strlen(programs) + 1;
        if (size_out) *size_out = size;
        if (value && room < size)
            call->result = call->status = OCL_INVALID_VALUE;
        else if (value)
            memcpy(value, programs, size);
    }
    free(options);
}

// The search of an OpenCL source for its includes. The input is the options, the source, and the
// content of every file whose name ends in `h`. No real file is read.
#include <fcntl.h>
#include <sys/stat.h>

#include "input.h"

static int file_of_input;

static int stat_input(const char *path, struct stat *status) {
    if (!*path || path[strlen(path) - 1] != 'h' || fstat(file_of_input, status)) return -1;
    status->st_ino = strlen(path) % 8;
    return 0;
}

#define stat(path, status) stat_input(path, status)
#define open(path, flags) (lseek(file_of_input, 0, SEEK_SET), dup(file_of_input))
#define realpath(path, to) NULL
#include "opencl/includes.c"
#include "opencl/pocl_lines.c"

static char *options, *source;

int is_of_platform(word device, const char *text) { return (void)device, (void)text, 1; }
void pass_on(struct call *call) { call->status = 0; }

char *ask_whole(enum call_number query, word object, word device, word what, size_t *size) {
    (void)query, (void)object, (void)device;
    if (what == OCL_PROGRAM_DEVICES) return calloc(1, *size = sizeof(word));
    const char *text = what == OCL_PROGRAM_SOURCE ? source : options;
    return *size = strlen(text), strdup(text);
}

static void try_input(void) {
    size_t room = below(64), size;
    char *value = malloc(room);
    options = take_text(), source = take_text(), file_of_input = rest_as_file();
    build_with_lines(&(struct call){AT_clBuildProgram, {[3] = (word)options}});
    get_build_info(&(struct call){AT_clGetProgramBuildInfo,
                                  {1, 1, OCL_PROGRAM_BUILD_OPTIONS, room, (word)value, (word)&size}});
    free(options), free(source), free(value);
}

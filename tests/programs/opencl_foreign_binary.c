// Builds SOURCE on a runtime that is made to give BINARY as the result: foreign BINARY SOURCE.
//
// An OpenCL object starts with its runtime's table of functions, and this replaces one of them.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>

static char binary[1 << 20], source[1 << 16];
static size_t binary_size;
static cl_icd_dispatch table;
static __typeof__(clGetProgramInfo) *real;

static cl_int get_info(cl_program program, cl_program_info what, size_t room, void *value,
                       size_t *size) {
    if (what != CL_PROGRAM_BINARY_SIZES && what != CL_PROGRAM_BINARIES)
        return real(program, what, room, value, size);
    if (size) *size = sizeof(size_t);
    if (value && what == CL_PROGRAM_BINARY_SIZES) *(size_t *)value = binary_size;
    if (value && what == CL_PROGRAM_BINARIES) memcpy(*(char **)value, binary, binary_size);
    return CL_SUCCESS;
}

int main(int count, char **arguments) {
    if (count < 3) return 1;
    binary_size = fread(binary, 1, sizeof binary, fopen(arguments[1], "rb"));
    if (!fread(source, 1, sizeof source - 1, fopen(arguments[2], "r"))) return 1;
    cl_platform_id platform;
    cl_device_id device;
    clGetPlatformIDs(1, &platform, NULL);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &(const char *){source}, NULL, NULL);
    table = **(cl_icd_dispatch **)program;
    real = table.clGetProgramInfo, table.clGetProgramInfo = get_info;
    *(cl_icd_dispatch **)program = &table;
    char options[4096], *path = strdup(arguments[2]);
    snprintf(options, sizeof options, "-DFACTOR=3 -I%s", dirname(path));
    return clBuildProgram(program, 1, &device, options, NULL, NULL) != CL_SUCCESS;
}

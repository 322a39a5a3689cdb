// Launches a kernel that writes through one argument and reads through another. The program's
// argument says how the two share their memory.
#include "opencl_host.h"

#define BYTES 4096

static const char *source =
    "kernel void echo(global const int *read, global int *written, global int *seen) {\n"
    "    size_t i = get_global_id(0);\n"
    "    written[i] = i + 1;\n"
    "    seen[i] = read[i];\n"
    "}\n";

static cl_mem part_of(cl_mem whole, size_t start, size_t size) {
    cl_buffer_region region = {start, size};
    return clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, NULL);
}

int main(int count, char **arguments) {
    if (count != 2) return 1;
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_kernel kernel = clCreateKernel(built(source, ""), "echo", NULL);

    static _Alignas(BYTES) char zeros[3 * BYTES];
    const char *how = arguments[1];
    cl_mem whole = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
    cl_mem buffers[] = {whole, whole, clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, zeros, NULL)};
    if (strcmp(how, "twice")) buffers[1] = part_of(whole, 0, 2 * BYTES);
    if (!strcmp(how, "equal")) buffers[0] = part_of(whole, 0, 2 * BYTES);
    if (!strcmp(how, "adjacent")) buffers[0] = part_of(whole, 2 * BYTES, BYTES);
    if (!strcmp(how, "overlapping")) buffers[0] = part_of(whole, BYTES, 2 * BYTES);
    for (int i = 0; i < 2 && !strcmp(how, "host"); i++)
        buffers[i] = clCreateBuffer(context, CL_MEM_USE_HOST_PTR, BYTES, zeros, NULL);
    for (int i = 0; i < 3; i++) clSetKernelArg(kernel, i, sizeof *buffers, &buffers[i]);
    size_t global = BYTES / sizeof(int);
    return clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 0, NULL, NULL) ||
           clFinish(queue);
}

// work_groups GROUPS [TURNS]: one OpenCL kernel over 64 items, in that many work-groups. It prints
// its CPU time.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

static const char *source =
    "kernel void grind(global float *out, int turns) {"
    "    float x = get_global_id(0);"
    "    for (int n = 0; n < turns + get_global_id(0); n++) x = x * 0.999f + 1;"
    "    out[get_global_id(0)] = x;"
    "}";

int main(int argc, char **argv) {
    size_t items = 64, in_a_group = items / (argc > 1 ? atoi(argv[1]) : 1);
    cl_int turns = argc > 2 ? atoi(argv[2]) : 20000000;
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL)) return 1;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return 1;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 1, &device, "", NULL, NULL)) return 1;
    cl_kernel kernel = clCreateKernel(program, "grind", NULL);
    cl_mem out = clCreateBuffer(context, CL_MEM_WRITE_ONLY, items * sizeof(float), NULL, NULL);
    clSetKernelArg(kernel, 0, sizeof out, &out);
    clSetKernelArg(kernel, 1, sizeof turns, &turns);
    if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &in_a_group, 0, NULL, NULL)) return 1;
    clFinish(queue);

    struct rusage used;
    getrusage(RUSAGE_SELF, &used);
    printf("%f\n", used.ru_utime.tv_sec + used.ru_stime.tv_sec +
                       (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6);
    fflush(stdout);
    _exit(0);
}

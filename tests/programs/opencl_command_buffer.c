// Launches a kernel 5 times by itself, and 30 times in 10 runs of a command buffer.
// Prints how long it waited for those runs, in nanoseconds.
#include "opencl_host.h"
#include "stopwatch.h"

#include <CL/cl_ext.h>

#define EXTENSION(name) name##_fn name = clGetExtensionFunctionAddressForPlatform(platform, #name)

static const char source[] =
    "#define CHURN float x = data[get_global_id(0)];"
    " for (int i = 0; i < 3000; i++) x = x * x - 1.9f; data[get_global_id(0)] = x;\n"
    "kernel void first(global float *data) { CHURN }\n"
    "kernel void second(global float *data) { CHURN }\n";

int main(void) {
    open_device();
    cl_platform_id platform;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    EXTENSION(clCreateCommandBufferKHR);
    EXTENSION(clCommandNDRangeKernelKHR);
    EXTENSION(clFinalizeCommandBufferKHR);
    EXTENSION(clEnqueueCommandBufferKHR);
    EXTENSION(clReleaseCommandBufferKHR);
    if (!clCreateCommandBufferKHR) return 77;

    cl_command_queue queue = new_queue(0);
    cl_program program = built(source, "");
    cl_kernel kernels[] = {clCreateKernel(program, "first", NULL),
                           clCreateKernel(program, "second", NULL)};
    cl_mem data = clCreateBuffer(context, 0, 4096, NULL, NULL);
    size_t size = 1024, local = 64;
    for (int i = 0; i < 2; i++) CHECK(clSetKernelArg(kernels[i], 0, sizeof data, &data));
    for (int i = 0; i < 5; i++)
        CHECK(clEnqueueNDRangeKernel(queue, kernels[i % 2], 1, NULL, &size, &local, 0, NULL, NULL));
    CHECK(clFinish(queue));

    cl_int status;
    cl_command_buffer_properties_khr flags[] = {CL_COMMAND_BUFFER_FLAGS_KHR,
                                                CL_COMMAND_BUFFER_SIMULTANEOUS_USE_KHR, 0};
    cl_command_buffer_khr buffer = clCreateCommandBufferKHR(1, &queue, flags, &status);
    CHECK(status);
    for (int i = 0; i < 3; i++)
        CHECK(clCommandNDRangeKernelKHR(buffer, NULL, NULL, kernels[i % 2], 1, NULL, &size, &local,
                                        0, NULL, NULL, NULL));
    CHECK(clFinalizeCommandBufferKHR(buffer));
    long start_ns = now_ns();
    for (int i = 0; i < 10; i++) {
        cl_event event;
        CHECK(clEnqueueCommandBufferKHR(0, NULL, buffer, 0, NULL, &event));
        CHECK(clReleaseEvent(event));
    }
    CHECK(clFinish(queue));
    printf("%ld\n", now_ns() - start_ns);
    CHECK(clReleaseCommandBufferKHR(buffer));
}

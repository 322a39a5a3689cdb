// Launches kernels that share a name, from several lines, with a pause in the middle.
// The arguments are the options of its builds, such as -DWORK=100.
#include <unistd.h>

#include "opencl_host.h"

static const char *SOURCE = "kernel void spin(global float *data, int scale) {"
                            "  float x = data[get_global_id(0)];"
                            "  for (int i = 0; i < WORK * scale; i++) x = x * 0.999f + 1;"
                            "  data[get_global_id(0)] = x; }";
static cl_command_queue queue;
static cl_mem data;

static cl_kernel kernel_of(const char *options, int scale) {
    cl_kernel kernel = clCreateKernel(built(SOURCE, options), "spin", NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof data, &data));
    CHECK(clSetKernelArg(kernel, 1, sizeof scale, &scale));
    return kernel;
}

__attribute__((noinline)) static void forward(cl_kernel kernel) {
    size_t size = 64;
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, 0, NULL, NULL)); // forward
    CHECK(clFinish(queue));
}

__attribute__((noinline)) static void backward(cl_kernel kernel) {
    size_t size = 128, local = 64;
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &local, 0, NULL, NULL)); // backward
    CHECK(clFinish(queue));
}

int main(int count, char **arguments) {
    static float host[1 << 18];
    open_device();
    queue = new_queue(0);
    data = clCreateBuffer(context, 0, sizeof host, NULL, NULL);
    for (int n = 1; n < count; n++) {
        cl_kernel kernel = kernel_of(arguments[n], 1);
        CHECK(clEnqueueWriteBuffer(queue, data, 1, 0, sizeof host, host, 0, NULL, NULL)); // upload
        for (int i = 0; i < 6; i++) forward(kernel);
        usleep(50000);
        for (int i = 0; i < 2; i++) backward(kernel);
    }
}

// Enqueues two kernels by turns without waiting. The first has three times the work of the second.
#include "opencl_host.h"

static const char source[] =
    "#define CHURN(n) float x = data[get_global_id(0)];"
    " for (int i = 0; i < (n); i++) x = x * x - 1.9f; data[get_global_id(0)] = x;\n"
    "kernel void heavy(global float *data, int rounds) { CHURN(3 * rounds) }\n"
    "kernel void light(global float *data, int rounds) { CHURN(rounds) }\n";

int main(int argc, char **argv) {
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_program first = built(source, ""), second = argc > 2 ? built(source, argv[2]) : first;
    cl_kernel kernels[] = {clCreateKernel(first, "heavy", NULL),
                           clCreateKernel(second, "light", NULL)};
    cl_mem data = clCreateBuffer(context, 0, 4096 * sizeof(float), NULL, NULL);
    int rounds = atoi(argv[1]);
    for (int i = 0; i < 20; i++) {
        cl_kernel kernel = kernels[i % 2];
        clSetKernelArg(kernel, 0, sizeof data, &data);
        clSetKernelArg(kernel, 1, sizeof rounds, &rounds);
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){4096}, NULL, 0, NULL, NULL));
    }
    CHECK(clFinish(queue));
}

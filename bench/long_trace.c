// long_trace MODE COUNT: makes a long trace quickly.
//   calls     makes COUNT OpenCL calls that enqueue nothing
//   launches  launches 16 empty kernels by turns, COUNT times in all, and waits for every hundredth
#include "opencl_host.h"
#include "stopwatch.h"

enum { KERNELS = 16, BATCH = 100, CALL_NS = 300 };

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long count = atol(argv[2]);
    open_device();
    cl_command_queue queue = new_queue(0);
    char source[KERNELS * 32] = "", name[16];
    for (int n = 0; n < KERNELS; n++) sprintf(source + strlen(source), "kernel void k%d() {}\n", n);
    cl_program program = built(source, NULL);
    cl_kernel kernels[KERNELS];
    for (int n = 0; n < KERNELS; n++) {
        sprintf(name, "k%d", n);
        kernels[n] = clCreateKernel(program, name, NULL);
    }
    for (long i = 0; i < count; i++) {
        if (!strcmp(argv[1], "calls")) {
            long until_ns = now_ns() + CALL_NS;
            cl_uint references;
            CHECK(clGetKernelInfo(kernels[0], CL_KERNEL_REFERENCE_COUNT, 4, &references, NULL));
            while (now_ns() < until_ns) continue;
            continue;
        }
        CHECK(clEnqueueNDRangeKernel(queue, kernels[i % KERNELS], 1, NULL, (size_t[]){1}, NULL, 0,
                                     NULL, NULL));
        if (i % BATCH == 0) CHECK(clFinish(queue));
    }
    CHECK(clFinish(queue));
}

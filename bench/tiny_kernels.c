// Prints the CPU nanoseconds of one launch for each of three tiny kernels. Their work-groups are
// small, so that what a runtime adds to a kernel's entry weighs most. The data fits in the cache.
#include <time.h>

#include "opencl_host.h"

enum { SIDE = 512, WARM_LAUNCHES = 20, TURNS = 15, LAUNCHES = 40 };

static const char SOURCE[] =
    "#define AT (get_global_id(1) * get_global_size(0) + get_global_id(0))\n"
    "kernel void copy(global float *a, global float *b) { a[AT] = b[AT]; }\n"
    "kernel void scale(global float *a, global float *b) { a[AT] = 2 * b[AT] + a[AT] / 4; }\n"
    "kernel void guarded(global float *a, global float *b) {\n"
    "    if (get_global_id(0) > get_global_id(1)) a[AT] = b[get_global_id(1)] - b[AT];\n"
    "}\n";

static long cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long launch(cl_command_queue queue, cl_kernel kernel, int count) {
    long start = cpu_ns();
    for (int i = 0; i < count; i++)
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, (size_t[]){SIDE, SIDE},
                                     (size_t[]){8, 1}, 0, NULL, NULL));
    CHECK(clFinish(queue));
    return (cpu_ns() - start) / count;
}

int main(void) {
    static float zeros[SIDE * SIDE];
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_program program = built(SOURCE, NULL);
    const char *names[] = {"copy", "scale", "guarded"};
    for (int n = 0; n < 3; n++) {
        cl_kernel kernel = clCreateKernel(program, names[n], NULL);
        for (int argument = 0; argument < 2; argument++) {
            cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zeros, zeros, NULL);
            CHECK(clSetKernelArg(kernel, argument, sizeof buffer, &buffer));
        }
        launch(queue, kernel, WARM_LAUNCHES);
        long least = launch(queue, kernel, LAUNCHES);  // Other programs can only add to a turn.
        for (int turn = 1; turn < TURNS; turn++) {
            long ns = launch(queue, kernel, LAUNCHES);
            if (ns < least) least = ns;
        }
        printf("%s %ld\n", names[n], least);
    }
}

// An OpenCL server for prepared.py. For each line that it reads, it launches a kernel of a few
// microseconds 1,000 times, waits for every tenth, and prints the seconds that this took.
#include <time.h>

#include "../tests/programs/opencl_host.h"

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

int main(void) {
    size_t size = 1024;
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_mem values = clCreateBuffer(context, CL_MEM_READ_WRITE, size * sizeof(int), NULL, NULL);
    const char *source = "__kernel void add(__global int *values) { values[get_global_id(0)]++; }";
    cl_kernel kernel = clCreateKernel(built(source, NULL), "add", NULL);
    char line[64];
    do {
        double began_s = now_s();
        for (int i = 1; i <= 1000; i++) {
            CHECK(clSetKernelArg(kernel, 0, sizeof values, &values));
            CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, &size, 0, NULL, NULL));
            if (i % 10 == 0) CHECK(clFinish(queue));
        }
        printf("%f\n", now_s() - began_s), fflush(stdout);
    } while (fgets(line, sizeof line, stdin));
}

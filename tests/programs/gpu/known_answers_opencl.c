// The two kernels of known_answers.cu that read shared memory, in OpenCL.
#include <unistd.h>

#include "../opencl_host.h"

static const char source[] =
    "#define READS(name, stride) kernel void name(global float *out, int rounds) { \\\n"
    "    local float tile[32 * 32]; \\\n"
    "    for (int i = get_local_id(0); i < 32 * 32; i += get_local_size(0)) tile[i] = i; \\\n"
    "    barrier(CLK_LOCAL_MEM_FENCE); \\\n"
    "    volatile local float *cell = tile + (get_local_id(0) % 32) * stride; \\\n"
    "    float sum = 0; \\\n"
    "    for (int i = 0; i < rounds; i++) sum += *cell; \\\n"
    "    out[get_global_id(0)] = sum; }\n"
    "READS(conflicting, 32)\n"
    "READS(conflict_free, 1)\n";

int main(void) {
    static float host[1056 * 256];
    size_t global = 1056 * 256, local = 256;
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_program program = built(source, "");
    cl_mem out = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof host, NULL, NULL);
    for (int twin = 0; twin < 2; twin++) {
        cl_kernel kernel = clCreateKernel(program, twin ? "conflict_free" : "conflicting", NULL);
        int rounds = twin ? 200000 : 20000;
        CHECK(clSetKernelArg(kernel, 0, sizeof out, &out));
        CHECK(clSetKernelArg(kernel, 1, sizeof rounds, &rounds));
        for (int i = 0; i < 10; i++)
            CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, &local, 0, NULL, NULL));
        CHECK(clFinish(queue));
        usleep(50000);
    }
    CHECK(clEnqueueReadBuffer(queue, out, CL_TRUE, 0, sizeof host, host, 0, NULL, NULL));
}

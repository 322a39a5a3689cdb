// Launches `blend` three times, and prints a sum of the results. Its argument varies how.
#include "opencl_host.h"

#define COUNT 4096

static const char *source =
    "#include \"weights.h\"\n"
    "typedef float real;\n"
    "kernel void blend(global real *sum, global const real *in, global const real *same,\n"
    "                  local real *scratch, real step) {\n"
    "    size_t i = get_global_id(0);\n"
    "    scratch[get_local_id(0)] = in[i] * WEIGHT + same[i] * SCALE;\n"
    "    sum[i] += scratch[get_local_id(0)] + step;\n"
    "}\n";

int main(int count, char **arguments) {
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_kernel kernel = clCreateKernel(built(source, "-I headers -D SCALE=3"), "blend", NULL);

    static float values[COUNT];
    cl_mem sum = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);
    for (int i = 0; i < COUNT; i++) values[i] = i / 7.f;
    memcpy(values, "AAAAsecretAA", 12);
    cl_mem in = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR | CL_MEM_HOST_NO_ACCESS, sizeof values,
                               values, NULL);
    cl_event gate = count > 1 && !strcmp(arguments[1], "gated") ? clCreateUserEvent(context, NULL) : 0;
    clSetKernelArg(kernel, 0, sizeof sum, &sum);
    clSetKernelArg(kernel, 1, sizeof in, &in);
    clSetKernelArg(kernel, 2, sizeof in, &in);
    clSetKernelArg(kernel, 3, 64 * sizeof(float), NULL);
    for (float step = 1; step <= 3; step++) {
        size_t offset = 64, global = COUNT - offset, local = 16;
        clSetKernelArg(kernel, 4, sizeof step, &step);
        if (clEnqueueNDRangeKernel(queue, kernel, 1, &offset, &global, &local, gate != NULL,
                                   gate ? &gate : NULL, NULL))
            return 2;
    }
    if (gate) clSetUserEventStatus(gate, CL_COMPLETE);
    clEnqueueReadBuffer(queue, sum, 1, 0, sizeof values, values, 0, NULL, NULL);
    double total = 0;
    for (int i = 0; i < COUNT; i++) total += values[i];
    printf("%.1f\n", total);
}

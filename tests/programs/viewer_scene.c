// Four acts, in this order: a library's `prepare`; the kernel `early`; a sleep; the kernel `late`.
// Each step of a kernel is a frame, with tasks, transfers and a counter.
#include <ittnotify.h>
#include <unistd.h>

#include "opencl_host.h"
#include "spin.h"

enum { STEPS = 12, ITEMS = 1 << 18 };

static const char source[] = "kernel void early(global float *data) {\n"
                             "    float x = data[get_global_id(0)];\n"
                             "    for (int i = 0; i < 30; i++) x = x * x - 1.7f;\n"
                             "    data[get_global_id(0)] = x;\n"
                             "}\n"
                             "kernel void late(global float *data) {\n"
                             "    float x = data[get_global_id(0)];\n"
                             "    for (int i = 0; i < 60; i++) x = x * x - 1.9f;  // The hot line.\n"
                             "    data[get_global_id(0)] = x;\n"
                             "}\n";

static __itt_domain *domain;
static float host[ITEMS];

void prepare(double ms);

#define TASK(name, ...)                                                              \
    __itt_task_begin(domain, __itt_null, __itt_null, __itt_string_handle_create(name)); \
    __VA_ARGS__;                                                                     \
    __itt_task_end(domain)

static void act(cl_command_queue queue, cl_kernel kernel, cl_mem data, __itt_counter steps) {
    clSetKernelArg(kernel, 0, sizeof data, &data);
    for (int step = 0; step < STEPS; step++) {
        __itt_frame_begin_v3(domain, NULL);
        TASK("upload", CHECK(clEnqueueWriteBuffer(queue, data, CL_TRUE, 0, sizeof host, host, 0,
                                                  NULL, NULL)));
        for (int i = 0; i < 2; i++)
            CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){ITEMS}, (size_t[]){64},
                                         0, NULL, NULL));
        TASK("download", CHECK(clEnqueueReadBuffer(queue, data, CL_TRUE, 0, sizeof host / 2, host,
                                                   0, NULL, NULL)));
        __itt_frame_end_v3(domain, NULL);
        __itt_counter_inc(steps);
    }
}

int main(void) {
    domain = __itt_domain_create("scene");
    __itt_counter steps = __itt_counter_create("steps", "scene");
    open_device();
    cl_command_queue queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
    cl_program program = built(source, NULL);
    cl_mem data = clCreateBuffer(context, 0, sizeof host, NULL, NULL);
    TASK("<img src=x onerror=alert(1)>", prepare(300));
    TASK("early act", act(queue, clCreateKernel(program, "early", NULL), data, steps));
    usleep(300000);
    TASK("late act", act(queue, clCreateKernel(program, "late", NULL), data, steps));
}

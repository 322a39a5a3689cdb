// Prints the median nanoseconds of an empty kernel's launch and completion: through the loader, and
// so through the shim; straight into the driver; and that again with what any tracer must do before
// it can write anything: time both calls, and read the launch's four times. They take turns in a
// random order, so noise hits all alike.
#include "opencl_host.h"
#include "stopwatch.h"
// After the versions that opencl_host.h chooses.
#include <CL/cl_icd.h>

enum { LAUNCHES = 50000, TURN = 50 };

int main(void) {
    static long times[3][LAUNCHES];
    open_device();
    cl_command_queue queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
    cl_kernel kernel = clCreateKernel(built("kernel void empty() {}", NULL), "empty", NULL);
    cl_icd_dispatch loader = {.clEnqueueNDRangeKernel = clEnqueueNDRangeKernel,
                              .clFinish = clFinish};
    const cl_icd_dispatch *driver = *(cl_icd_dispatch **)queue, *ways[] = {&loader, driver, driver};
    for (int first = 0; first < LAUNCHES; first += TURN)
        for (int left = 3, way = rand() % 3, step = 1 + rand() % 2; left--; way = (way + step) % 3)
            for (int i = first; i < first + TURN; i++) {
                long start = now_ns();
                cl_event event = NULL;
                cl_ulong time;
                if (way == 2) now_ns();
                CHECK(ways[way]->clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL,
                                                        0, NULL, way == 2 ? &event : NULL));
                if (way == 2) now_ns(), now_ns();
                CHECK(ways[way]->clFinish(queue));
                if (way == 2) now_ns();
                for (int n = 0; event && n < 4; n++)
                    CHECK(driver->clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_QUEUED + n,
                                                          sizeof time, &time, NULL));
                if (event) CHECK(driver->clReleaseEvent(event));
                times[way][i] = now_ns() - start;
            }
    for (int way = 0; way < 3; way++) {
        qsort(times[way], LAUNCHES, sizeof(long), compare);
        printf("%ld\n", times[way][LAUNCHES / 2]);
    }
}

// Prints all that a program could notice of the shim. The output must be the same without it.
#include <unistd.h>

#include "opencl_host.h"

#define SHOW(value) printf("%s = %ld\n", #value, (long)(value))
#define COUNT(query, object, what)                       \
    ({                                                   \
        cl_uint count = 0;                               \
        query(object, what, sizeof count, &count, NULL); \
        count;                                           \
    })

static volatile int called_back, destroyed;
static void on_event(cl_event event, cl_int status, void *data) { called_back++; }
static void on_destruction(cl_mem buffer, void *data) { destroyed++; }

static void show_queue(cl_command_queue queue) {
    cl_ulong properties = 99, list[8] = {0}, time;
    size_t size = 99;
    cl_event event;
    SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof properties, &properties, NULL));
    SHOW(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list, &size));
    SHOW(properties), SHOW(size), SHOW(list[0]), SHOW(list[1]);
    CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &event));
    CHECK(clFinish(queue));
    SHOW(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, NULL));
    clReleaseEvent(event);
}

int main(void) {
    open_device();
    cl_queue_properties plain[] = {CL_QUEUE_PROPERTIES, 0, 0}, wrong[] = {0x7777, 1, 0};
    cl_command_queue queue = new_queue(0);
    show_queue(queue);
    show_queue(new_queue(CL_QUEUE_PROFILING_ENABLE));
    show_queue(clCreateCommandQueueWithProperties(context, device, NULL, NULL));
    show_queue(clCreateCommandQueueWithProperties(context, device, plain, NULL));
    cl_int status;
    SHOW(clCreateCommandQueueWithProperties(context, device, wrong, &status) != NULL), SHOW(status);

    cl_program program = built("kernel void touch(global int *data) { *data = 1; }", NULL);
    cl_kernel kernel = clCreateKernel(program, "touch", NULL);
    SHOW(clCreateKernel(program, "absent", NULL) != NULL);
    SHOW(clEnqueueTask(queue, kernel, 0, NULL, NULL));  // Its argument is not set.
    SHOW(clEnqueueMarker(queue, NULL));
    SHOW(clFinish(NULL));
    cl_mem buffer = clCreateBuffer(context, 0, 4, NULL, NULL);
    clSetMemObjectDestructorCallback(buffer, on_destruction, NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);

    cl_event gate = clCreateUserEvent(context, NULL), event;
    CHECK(clEnqueueTask(queue, kernel, 1, &gate, &event));
    CHECK(clEnqueueTask(queue, kernel, 0, NULL, NULL));
    SHOW(COUNT(clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT));
    clSetEventCallback(event, CL_COMPLETE, on_event, NULL);
    clSetUserEventStatus(gate, CL_COMPLETE);
    clFlush(queue);
    while (!called_back) usleep(1000);
    CHECK(clFinish(queue));
    usleep(300000);  // The runtime's workers give up their own references a moment later.
    SHOW(COUNT(clGetEventInfo, event, CL_EVENT_REFERENCE_COUNT));
    SHOW(COUNT(clGetCommandQueueInfo, queue, CL_QUEUE_REFERENCE_COUNT));
    SHOW(COUNT(clGetContextInfo, context, CL_CONTEXT_REFERENCE_COUNT));
    SHOW(COUNT(clGetKernelInfo, kernel, CL_KERNEL_REFERENCE_COUNT));
    SHOW(COUNT(clGetProgramInfo, program, CL_PROGRAM_REFERENCE_COUNT));
    SHOW(COUNT(clGetMemObjectInfo, buffer, CL_MEM_REFERENCE_COUNT));
    clReleaseEvent(event), clReleaseKernel(kernel), clReleaseMemObject(buffer);
    SHOW(called_back), SHOW(destroyed);
}

// Gives launches.py an OpenCL queue on any version of Python.
#include "../opencl_host.h"

static cl_command_queue queue;
static cl_mem buffer;

void open_queue(void) {
    open_device();
    queue = new_queue(0);
    buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, 4096, NULL, NULL);
}

void upload(void) {
    static char data[4096];
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof data, data, 0, NULL, NULL));
}

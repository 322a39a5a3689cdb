// Known numbers of launches and bytes. Prints each kernel's total time by its own events.
#include "opencl_host.h"

static const char source[] =
    "#define CHURN(n) float x = data[get_global_id(0)];"
    " for (int i = 0; i < (n); i++) x = x * x - 1.9f; data[get_global_id(0)] = x;\n"
    "kernel void heavy(global float *data, int rounds) { CHURN(3 * rounds) }\n"
    "kernel void light(global float *data, int rounds) { CHURN(rounds) }\n";

static cl_ulong launch(cl_command_queue queue, cl_kernel kernel, cl_mem data, int rounds,
                       const size_t *local) {
    cl_event event;
    clSetKernelArg(kernel, 0, sizeof data, &data);
    clSetKernelArg(kernel, 1, sizeof rounds, &rounds);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, (size_t[]){1024, 1}, local, 0, NULL,
                                 &event));
    CHECK(clWaitForEvents(1, &event));
    cl_ulong time = duration_ns(event);
    clReleaseEvent(event);
    return time;
}

int main(void) {
    static float host[1024];
    open_device();
    cl_command_queue queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
    cl_program program = built(source, "-DUNUSED=1");
    cl_kernel heavy = clCreateKernel(program, "heavy", NULL),
              light = clCreateKernel(program, "light", NULL);
    cl_mem data = clCreateBuffer(context, 0, sizeof host, NULL, NULL);
    cl_mem other = clCreateBuffer(context, 0, sizeof host, NULL, NULL);

    for (int i = 0; i < 3; i++)
        CHECK(clEnqueueWriteBuffer(queue, data, i % 2, 0, 4096, host, 0, NULL, NULL));
    cl_ulong heavy_ns = 0, light_ns = 0;
    for (int i = 0; i < 10; i++) heavy_ns += launch(queue, heavy, data, 10000, (size_t[]){64, 1});
    for (int i = 0; i < 20; i++)
        light_ns += launch(queue, light, data, i == 13 ? 300000 : 1000, NULL);

    size_t origin[3] = {0}, region[3] = {16, 4, 2}, pixels[3] = {8, 4, 1};
    CHECK(clEnqueueCopyBuffer(queue, data, other, 8, 16, 1000, 0, NULL, NULL));
    CHECK(clEnqueueFillBuffer(queue, other, host, 4, 4, 400, 0, NULL, NULL));
    CHECK(clEnqueueReadBuffer(queue, data, CL_TRUE, 4, 2000, host, 0, NULL, NULL));
    CHECK(clEnqueueReadBufferRect(queue, data, CL_TRUE, origin, origin, region, 0, 0, 0, 0, host, 0,
                                  NULL, NULL));
    CHECK(clEnqueueWriteBufferRect(queue, data, CL_TRUE, origin, origin, region, 0, 0, 0, 0, host,
                                   0, NULL, NULL));
    CHECK(clEnqueueCopyBufferRect(queue, data, other, origin, origin, region, 0, 0, 0, 0, 0, NULL,
                                  NULL));
    void *mapped =
        clEnqueueMapBuffer(queue, data, CL_TRUE, CL_MAP_READ, 64, 512, 0, NULL, NULL, NULL);
    CHECK(clEnqueueUnmapMemObject(queue, data, mapped, 0, NULL, NULL));
    CHECK(clEnqueueMigrateMemObjects(queue, 1, &data, 0, 0, NULL, NULL));

    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc shape = {
        .image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 8};
    cl_mem image = clCreateImage(context, 0, &format, &shape, NULL, NULL);
    cl_mem twin = clCreateImage(context, 0, &format, &shape, NULL, NULL);
    CHECK(clEnqueueWriteImage(queue, image, CL_TRUE, origin, pixels, 0, 0, host, 0, NULL, NULL));
    CHECK(clEnqueueReadImage(queue, image, CL_TRUE, origin, pixels, 0, 0, host, 0, NULL, NULL));
    CHECK(clEnqueueFillImage(queue, image, host, origin, pixels, 0, NULL, NULL));
    CHECK(clEnqueueCopyImage(queue, image, twin, origin, origin, pixels, 0, NULL, NULL));
    CHECK(clEnqueueCopyImageToBuffer(queue, image, other, origin, pixels, 0, 0, NULL, NULL));
    CHECK(clEnqueueCopyBufferToImage(queue, other, image, 0, origin, pixels, 0, NULL, NULL));
    size_t pitch;
    CHECK(!clEnqueueMapImage(queue, image, CL_TRUE, CL_MAP_READ, origin, pixels, &pitch, NULL, 0,
                             NULL, NULL, NULL));

    void *shared = clSVMAlloc(context, CL_MEM_READ_WRITE, 4096, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, shared, host, 300, 0, NULL, NULL));
    CHECK(clEnqueueSVMMemFill(queue, shared, host, 4, 200, 0, NULL, NULL));
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, shared, 100, 0, NULL, NULL));
    CHECK(clEnqueueSVMUnmap(queue, shared, 0, NULL, NULL));
    CHECK(clEnqueueBarrierWithWaitList(queue, 0, NULL, NULL));
    CHECK(clFinish(queue));
    printf("{\"heavy\": %lu, \"light\": %lu}\n", heavy_ns, light_ns);
}

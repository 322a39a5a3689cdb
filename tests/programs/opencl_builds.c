// Builds a source with includes from the folder "headers", then its binary, then a broken one.
#include "opencl_host.h"

int main(void) {
    open_device();
    cl_program program =
        built("#include \"outer.h\"\nkernel void sum(global int *a) { *a = TWO; }", "-I headers");
    size_t size;
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    unsigned char *binary = malloc(size);
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    fwrite(binary, 1, size, fopen("program.bin", "w"));
    clReleaseProgram(program);

    program = clCreateProgramWithBinary(context, 1, &device, &size, (const unsigned char **)&binary,
                                        NULL, NULL);
    CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "sum", NULL);
    cl_mem buffer = clCreateBuffer(context, 0, 4, NULL, NULL);
    clSetKernelArg(kernel, 0, sizeof buffer, &buffer);
    cl_command_queue queue = new_queue(0);
    CHECK(clEnqueueTask(queue, kernel, 0, NULL, NULL));
    CHECK(clFinish(queue));

    const char *broken = "kernel void broken() { undeclared_name = 1; }";
    program = clCreateProgramWithSource(context, 1, &broken, NULL, NULL);
    return clBuildProgram(program, 0, NULL, NULL, NULL, NULL) != CL_BUILD_PROGRAM_FAILURE;
}

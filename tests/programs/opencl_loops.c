// opencl_loops source|binary FILE OPTIONS [KERNEL:GROUP_SIZE | save:FILE]...
// Builds a program, and runs each kernel for 0.4 s of CPU time.
#include <time.h>

#include "opencl_host.h"

enum { ITEMS = 1024, ROUNDS = 20000, MAX_BYTES = 16 << 20 };

static void save(cl_program program, const char *path) {
    size_t size;
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    unsigned char *binary = malloc(size);
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
    FILE *file = fopen(path, "w");
    fwrite(binary, 1, size, file);
    fclose(file);
}

static void run(cl_program program, const char *name, size_t group) {
    static float start[ITEMS];
    cl_int status, rounds = ROUNDS;
    cl_kernel kernel = clCreateKernel(program, name, &status);
    CHECK(status);
    cl_mem data = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof start, start, NULL);
    clSetKernelArg(kernel, 0, sizeof data, &data);
    clSetKernelArg(kernel, 1, sizeof rounds, &rounds);
    cl_command_queue queue = new_queue(0);
    size_t items = ITEMS;
    // The first launch may compile, so it does not count.
    for (clock_t began = 0; !began || clock() - began < 0.4 * CLOCKS_PER_SEC;) {
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, NULL));
        CHECK(clFinish(queue));
        began = began ?: clock();
    }
}

int main(int count, char **words) {
    open_device();
    char *content = calloc(1, MAX_BYTES);
    size_t size = fread(content, 1, MAX_BYTES - 1, fopen(words[2], "r"));
    cl_program program;
    if (strcmp(words[1], "binary")) {
        program = built(content, words[3]);
    } else {
        program = clCreateProgramWithBinary(context, 1, &device, &size,
                                            (const unsigned char **)&content, NULL, NULL);
        CHECK(clBuildProgram(program, 0, NULL, words[3], NULL, NULL));
    }
    for (int n = 4; n < count; n++) {
        char *name = strtok(words[n], ":"), *value = strtok(NULL, "");
        if (strcmp(name, "save")) run(program, name, atoi(value));
        else save(program, value);
    }
}

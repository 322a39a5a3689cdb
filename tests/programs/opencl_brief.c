// opencl_brief PROGRAMS WAY: builds, runs and releases programs one after another, each with one
// kernel, brief_N, that runs for a few milliseconds. So they all get the same addresses.
//
// WAY is "release"; "kill", which kills the process right after its first launch; "callback",
// which builds in the background; "link"; "threads", which has four threads share the programs; or
// "wait", which waits for a line before it starts.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>

#include "opencl_host.h"

// A preempted kernel that works for only two sampling periods may get no sample.
enum { THREADS = 4, ROUNDS = 5000000 };

static int programs, next_program;
static const char *way;

static void CL_CALLBACK on_built(cl_program program, void *done) { (void)program, sem_post(done); }

static cl_program build(const char *source) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (!strcmp(way, "callback")) {
        sem_t done;
        sem_init(&done, 0, 0);
        CHECK(clBuildProgram(program, 0, NULL, NULL, on_built, &done));
        sem_wait(&done);
    } else if (!strcmp(way, "link")) {
        cl_int status;
        CHECK(clCompileProgram(program, 0, NULL, NULL, 0, NULL, NULL, NULL, NULL));
        program = clLinkProgram(context, 0, NULL, NULL, 1, &program, NULL, NULL, &status);
        CHECK(status);
    } else {
        CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    }
    return program;
}

static void *work(void *unused) {
    static float zero;
    cl_command_queue queue = new_queue(0);
    cl_mem data = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof zero, &zero, NULL);
    for (int number; (number = __atomic_fetch_add(&next_program, 1, __ATOMIC_RELAXED)) < programs;) {
        char name[16], source[256];
        sprintf(name, "brief_%02d", number);
        sprintf(source,
                "kernel void %s(global float *data) { float x = *data;"
                " for (int i = 0; i < %d; i++) x = x * x - 1.9f; *data = x; }",
                name, ROUNDS);
        cl_program program = build(source);
        cl_kernel kernel = clCreateKernel(program, name, NULL);
        CHECK(clSetKernelArg(kernel, 0, sizeof data, &data));
        CHECK(clEnqueueTask(queue, kernel, 0, NULL, NULL));
        // The launch keeps the code alive, so every other program is released before it ends.
        if (number % 2) CHECK(clFinish(queue));
        if (!strcmp(way, "kill")) clFinish(queue), raise(SIGKILL);
        CHECK(clReleaseKernel(kernel));
        CHECK(clReleaseProgram(program));
        CHECK(clFinish(queue));
    }
    return unused;
}

int main(int count, char **words) {
    if (count != 3) return 2;
    programs = atoi(words[1]), way = words[2];
    open_device();
    if (!strcmp(way, "wait")) puts("ready"), fflush(stdout), getchar();
    pthread_t threads[THREADS];
    int thread_count = strcmp(way, "threads") ? 1 : THREADS;
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL);
}

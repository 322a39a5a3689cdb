// opencl_launches MODE COUNT: launches an empty kernel COUNT times on each thread.
//   each     waits for each launch, and prints the nanoseconds that one took
//   threads  four threads share an out-of-order queue without profiling
//   queues   four threads each launch on COUNT queues of their own, three times; it then kills itself
//   crash    waits for them, leaves one more that can never run, and kills itself
#include <pthread.h>
#include <signal.h>
#include <time.h>

#include "opencl_host.h"

static cl_command_queue queue;
static cl_program program;
static long count;

static void launch(cl_kernel kernel, cl_event *gate, cl_event *event) {
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, gate != NULL, gate,
                                 event));
}

static void *launch_all(void *unused) {
    cl_kernel kernel = clCreateKernel(program, "empty", NULL);
    for (long i = 0; i < count; i++) {
        cl_event event;
        launch(kernel, NULL, i % 3 ? NULL : &event);
        if (i % 300 == 0) CHECK(clWaitForEvents(1, &event));
        if (i % 3 == 0) clReleaseEvent(event);
    }
    CHECK(clFinish(queue));
    return unused;
}

static void *launch_on_many_queues(void *unused) {
    cl_kernel kernel = clCreateKernel(program, "empty", NULL);
    cl_command_queue *queues = calloc(count, sizeof *queues);
    for (long i = 0; i < count; i++) queues[i] = new_queue(0);
    for (int round = 0; round < 3; round++) {
        for (long i = 0; i < count; i++)
            CHECK(clEnqueueNDRangeKernel(queues[i], kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL));
        for (long i = 0; i < count; i++) CHECK(clFinish(queues[round % 2 ? count - 1 - i : i]));
    }
    return unused;
}

static void on_four_threads(void *(*work)(void *)) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}

static double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    count = atol(argv[2]);
    open_device();
    int has_threads = !strcmp(argv[1], "threads");
    queue =
        new_queue(has_threads ? CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE : CL_QUEUE_PROFILING_ENABLE);
    program = built("kernel void empty() {}", NULL);
    cl_kernel kernel = clCreateKernel(program, "empty", NULL);
    if (has_threads) {
        on_four_threads(launch_all);
    } else if (!strcmp(argv[1], "queues")) {
        on_four_threads(launch_on_many_queues);
        raise(SIGKILL);  // So nothing is collected at the exit.
    } else if (!strcmp(argv[1], "crash")) {
        launch_all(NULL);
        launch(kernel, &(cl_event){clCreateUserEvent(context, NULL)}, NULL);
        raise(SIGKILL);
    } else {
        double start = 0;
        for (long i = 0; i < count; i++) {
            launch(kernel, NULL, NULL);
            CHECK(clFinish(queue));
            if (!i) start = now_ns();  // The first may compile.
        }
        printf("%.0f\n", (now_ns() - start) / (count - 1));
    }
}

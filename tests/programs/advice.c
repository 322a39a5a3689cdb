// advice KERNELS.cl SECONDS CASE...: the mistakes that `advise` knows, and their repaired twins.
// A case repeats one job until it has used that much CPU time, and prints the job's elapsed time.
#include <time.h>

#include "opencl_host.h"

#define FLOATS (1 << 22)
#define STEPS 60  // Enough to outlast one copy each way, even on a crowded machine.
#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char small_source[] = "kernel void small(global float *in, global float *out, int n)"
                                   "{ out[get_global_id(0)] = in[get_global_id(0)] + n; }";
static cl_command_queue queue;
static cl_program program;
static cl_mem in, out;
static cl_event last;
static float host[FLOATS];

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void launch_from(cl_program from, const char *name, size_t items, size_t group, int n) {
    cl_int status;
    cl_kernel kernel = clCreateKernel(from, name, &status);
    CHECK(status);
    clSetKernelArg(kernel, 0, sizeof in, &in);
    clSetKernelArg(kernel, 1, sizeof out, &out);
    clSetKernelArg(kernel, 2, sizeof n, &n);
    if (last) clReleaseEvent(last);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, &group, 0, NULL, &last));
    clReleaseKernel(kernel);
}

static void launch(const char *name, size_t items, size_t group, int n) {
    launch_from(program, name, items, group, n);
}

static void tuned(void) { launch("tuned", 16384, 16, 200); }

static void build_each_time(void) {
    cl_program small = built(small_source, "");
    launch_from(small, "small", 4096, 64, 1), tuned();
    clReleaseProgram(small);
}

static void build_once(void) {
    static cl_program small;
    small = small ?: built(small_source, "");
    launch_from(small, "small", 4096, 64, 1), tuned();
}

static void copy_around(int launches) {
    CHECK(clEnqueueWriteBuffer(queue, in, CL_FALSE, 0, sizeof host, host, 0, NULL, NULL));
    for (int n = 0; n < launches; n++) launch("tuned", 4096, 16, 100);
    CHECK(clEnqueueReadBuffer(queue, in, CL_FALSE, 0, sizeof host, host, 0, NULL, NULL));
}

static void copy_each_time(void) {
    for (int n = 0; n < STEPS; n++) copy_around(1);
}

static void copy_once(void) { copy_around(STEPS); }

// Input takes as long to come as the last took to process, which is at least 50 ms on any machine.
static void process_input(int overlaps) {
    static long rounds = 100, input_ns;
    struct timespec input = {input_ns / 1000000000, input_ns % 1000000000};
    if (!overlaps) nanosleep(&input, NULL);
    launch("tuned", 16384, 16, rounds), clFlush(queue);
    if (overlaps) nanosleep(&input, NULL);
    clFinish(queue);
    if ((input_ns = duration_ns(last)) < 50000000) rounds *= 2, process_input(1);
}

static void take_turns(void) { process_input(0), process_input(0), process_input(0); }
static void overlap(void) { process_input(1), process_input(1), process_input(1); }

static void tiny_launches(void) {
    for (int n = 0; n < 4096; n++) launch("scale", FLOATS / 4096, 256, 0);
}

static void one_launch(void) { launch("scale", FLOATS, 4096, 0); }

static const struct {
    const char *name;
    void (*job)(void);  // Or else one launch of this:
    const char *kernel;
    int items, group, n;
} cases[] = {
    {"tuned", tuned},
    {"build-each-time", build_each_time},
    {"build-once", build_once},
    {"copy-each-time", copy_each_time},
    {"copy-once", copy_once},
    {"take-turns", take_turns},
    {"overlap", overlap},
    {"tiny-launches", tiny_launches},
    {"one-launch", one_launch},
    {"tiny-groups", NULL, "scale", FLOATS, 1},
    {"one-group", NULL, "tuned", 1024, 1024, 16000},
    {"many-groups", NULL, "tuned", 1024, 1, 16000},
    {"lopsided", NULL, "lopsided", 1024, 1, 16000},
    {"precise", NULL, "precise", 4096, 16, 50},
    {"cheap", NULL, "cheap", 4096, 16, 50},
    {"strided", NULL, "strided", FLOATS / 8, 1024, 8},
    {"contiguous", NULL, "contiguous", FLOATS / 8, 1024, FLOATS / 8},
    {"dividing", NULL, "dividing", 1024, 16, 500},
    {"multiplying", NULL, "multiplying", 1024, 16, 500},
    {"both-sides", NULL, "both_sides", 1024, 16, 100},
    {"one-side", NULL, "one_side", 1024, 16, 100},
    {"guarded", NULL, "guarded", FLOATS, 4096, FLOATS - 5},
    {"scalar", NULL, "scalar", 16384, 16, 500},
    {"narrow-groups", NULL, "single", 16384, 4, 500},
    {"wide-groups", NULL, "single", 16384, 128, 500},
    {"few-items", NULL, "tuned", 4, 4, 1000000},
    {"vector", NULL, "vector", 1024, 1, 500},
    {"prefetching", NULL, "prefetching", 1024, 16, 2048},
    {"streaming", NULL, "streaming", 1024, 16, 2048},
};

static void do_job(size_t n) {
    if (cases[n].job)
        cases[n].job();
    else
        launch(cases[n].kernel, cases[n].items, cases[n].group, cases[n].n);
    CHECK(clFinish(queue));
}

static void run(size_t n, double cpu_s) {
    do_job(n);  // Some runtimes compile at the first launch.
    launch("mark", 1, 1, 0), clFinish(queue);
    double start = seconds(CLOCK_MONOTONIC), end_cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) + cpu_s;
    int jobs = 0;
    while (jobs < 4 || seconds(CLOCK_PROCESS_CPUTIME_ID) < end_cpu) do_job(n), jobs++;
    printf("%s %.6f\n", cases[n].name, (seconds(CLOCK_MONOTONIC) - start) / jobs);
    launch("mark", 1, 1, 0), clFinish(queue);
}

int main(int argc, char **argv) {
    static char source[1 << 16];
    FILE *file = argc > 2 ? fopen(argv[1], "r") : NULL;
    if (!file || !fread(source, 1, sizeof source - 1, file)) return 2;
    open_device();
    queue = new_queue(CL_QUEUE_PROFILING_ENABLE);
    program = built(source, "");
    for (int n = 0; n < FLOATS; n++) host[n] = n % 97 / 100.0f;
    in = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof host, host, NULL);
    out = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof host, host, NULL);
    for (int word = 3; word < argc; word++) {
        size_t n = 0;
        while (n < COUNT(cases) && strcmp(cases[n].name, argv[word])) n++;
        if (n == COUNT(cases)) return 2;
        run(n, atof(argv[2]));
    }
    return 0;
}

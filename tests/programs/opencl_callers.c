// Launches one kernel from known callers, with these numbers of launches: 3 from `often`, 1 from
// `seldom`, 2 from another thread, and then 1, 2, 3 and so on through each library in argv.
#include <dlfcn.h>
#include <pthread.h>

#include "opencl_host.h"

#define KEPT __attribute__((noinline, noclone))
#define NO_TAIL_CALL() __asm__ volatile("")

static cl_command_queue queue;
static cl_kernel kernel;

KEPT static void launch(void) {
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){64}, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

KEPT static void often(void) {
    for (int i = 0; i < 3; i++) launch();
    NO_TAIL_CALL();
}

KEPT static void seldom(void) {
    launch();  // The line that the test looks for.
    NO_TAIL_CALL();
}

static void *in_thread(void *unused) {
    for (int i = 0; i < 2; i++) launch();
    return unused;
}

int main(int count, char **arguments) {
    static float host[64];
    open_device();
    queue = new_queue(0);
    kernel = clCreateKernel(built("kernel void fill(global float *a) { a[0] = 1; }", ""), "fill", 0);
    cl_mem data = clCreateBuffer(context, 0, sizeof host, NULL, NULL);
    CHECK(clSetKernelArg(kernel, 0, sizeof data, &data));
    often();
    seldom();
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    for (int n = 1; n < count; n++) {
        void *library = dlopen(arguments[n], RTLD_NOW);
        void (**through)(void (*)(void)) = dlsym(library, "through");
        printf("%p\n", *through);
        for (int i = 0; i < n; i++) (*through)(launch);
        dlclose(library);
    }
    CHECK(clEnqueueReadBuffer(queue, data, CL_TRUE, 0, sizeof host, host, 0, NULL, NULL));
}

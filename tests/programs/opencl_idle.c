// opencl_idle ROUNDS: leaves its device idle in three ways, each for that many launches.
//
// It prints how many nanoseconds load_batch and augment really took, since a busy machine
// lengthens them.
#include <pthread.h>
#include <semaphore.h>
#include <time.h>
#include <unistd.h>

#include "opencl_host.h"

#define FRAME __attribute__((noinline, noipa))
#define NO_TAIL_CALL __asm__ volatile("")

static cl_command_queue queue;
static cl_kernel kernel;
static int rounds, asking[2], answering[2];
static sem_t wanted, ready;

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

FRAME static void step(void) {
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
}

FRAME static void load_batch(void) {
    usleep(60000);
    NO_TAIL_CALL;
}

FRAME static void augment(void) {
    for (long end = now_ns() + 20000000; now_ns() < end;)
        for (volatile int i = 0; i < 1000; i++) continue;
}

FRAME static void alone(void) {
    long loading = 0, augmenting = 0;
    for (int i = 0; i < rounds; i++) {
        long start = now_ns();
        load_batch();
        long loaded = now_ns();
        augment();
        loading += loaded - start, augmenting += now_ns() - loaded;
        step();
    }
    printf("%ld %ld\n", loading, augmenting);
}

FRAME static void *producer(void *unused) {
    while (!sem_wait(&wanted)) usleep(40000), sem_post(&ready);
    return unused;
}

FRAME static void with_thread(void) {
    for (int i = 0; i < rounds; i++) sem_post(&wanted), sem_wait(&ready), step();
}

FRAME static void worker(void) {
    char byte;
    close(asking[1]);
    while (read(asking[0], &byte, 1) == 1 && !usleep(40000) && write(answering[1], &byte, 1) == 1)
        continue;
    _exit(0);
}

FRAME static void with_process(void) {
    char byte = 0;
    for (int i = 0; i < rounds; i++)
        if (write(asking[1], &byte, 1) == 1 && read(answering[0], &byte, 1) == 1) step();
}

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc != 2 || pipe(asking) || pipe(answering)) return 2;
    rounds = atoi(argv[1]);
    if (!fork()) worker();
    sem_init(&wanted, 0, 0), sem_init(&ready, 0, 0);
    pthread_create(&thread, NULL, producer, NULL);
    open_device();
    queue = new_queue(0);
    kernel = clCreateKernel(built("kernel void empty() {}", ""), "empty", NULL);
    step();
    alone(), with_thread(), with_process();
    close(asking[1]);
    return 0;
}

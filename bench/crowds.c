// crowds threads|processes|loads COUNT: that many of them, each spinning for a moment.
// The loads go through a jitdump, and take turns at a thousand addresses. Those need x86-64.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PUT(file, type, ...) fwrite((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), 1, file)

static pthread_barrier_t all_started;

static uint64_t now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

__attribute__((noinline)) static void spin(uint64_t ns) {
    for (uint64_t end = now_ns(CLOCK_THREAD_CPUTIME_ID) + ns; now_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (volatile int i = 0; i < 20000; i++);
}

static void *in_thread(void *unused) {
    pthread_barrier_wait(&all_started);
    spin(10000000);
    return unused;
}

static void threads(int count) {
    pthread_t *all = calloc(count, sizeof *all);
    pthread_barrier_init(&all_started, NULL, count);
    for (int n = 0; n < count; n++)
        if (pthread_create(&all[n], NULL, in_thread, NULL)) exit(1);
    for (int n = 0; n < count; n++) pthread_join(all[n], NULL);
}

static void processes(const char *self, int count) {
    for (int n = 0; n < count; n++) {
        if (!fork()) _exit(execl(self, self, NULL));
        wait(NULL);
    }
}

static void loads(int count) {
    // mov ecx, 200000; again: dec ecx; jnz again; ret
    static const unsigned char loop[] = {0xb9, 0x40, 0x0d, 3, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
    char name[32], *memory = mmap(NULL, 64000, PROT_READ | PROT_WRITE | PROT_EXEC,
                                  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    sprintf(name, "jit-%d.dump", getpid());
    FILE *dump = fopen(name, "w+");
    PUT(dump, uint32_t, 0x4A695444, 1, 40, 62, 0, getpid());
    PUT(dump, uint64_t, now_ns(CLOCK_MONOTONIC), 0);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0);
    for (int n = 0; n < count; n++) {
        char *code = memcpy(memory + n % 1000 * 64, loop, sizeof loop);
        int size = sprintf(name, "load_%d", n) + 1;
        PUT(dump, uint32_t, 0, 56 + size + sizeof loop);
        PUT(dump, uint64_t, now_ns(CLOCK_MONOTONIC), getpid() * 0x100000001ull, (uintptr_t)code,
            (uintptr_t)code, sizeof loop, n);
        fwrite(name, size, 1, dump), fwrite(loop, sizeof loop, 1, dump), fflush(dump);
        ((void (*)(void))code)();
    }
}

int main(int argc, char **argv) {
    if (argc < 3)
        spin(1000000);
    else if (!strcmp(argv[1], "threads"))
        threads(atoi(argv[2]));
    else if (!strcmp(argv[1], "processes"))
        processes(argv[0], atoi(argv[2]));
    else
        loads(atoi(argv[2]));
    return 0;
}

// Threads or processes of about 0.4 ms do three quarters of the work, and the main thread the rest.
// A second argument makes it sleep for a second first.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define AT_ONCE 40
#define BRIEF_US 600000

static long *brief_us;

APART static void *brief(void *unused) {
    prctl(PR_SET_NAME, "worker");
    double start_ms = cpu_ms();
    while (cpu_ms() - start_ms < 0.35)
        for (volatile int turn = 0; turn < 20000; turn++) {}
    __atomic_add_fetch(brief_us, (long)(1000 * (cpu_ms() - start_ms)), __ATOMIC_RELAXED);
    return unused;
}

APART static void lasting(void) { SPIN(BRIEF_US / 3000); }

int main(int count, char **arguments) {
    int has_processes = !strcmp(arguments[1], "processes");
    brief_us = mmap(NULL, sizeof *brief_us, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (count > 2) sleep(1);
    while (*brief_us < BRIEF_US) {
        pthread_t threads[AT_ONCE];
        for (int i = 0; i < AT_ONCE; i++) {
            if (!has_processes) pthread_create(&threads[i], NULL, brief, NULL);
            if (has_processes && !fork()) _exit(brief(NULL) != NULL);
        }
        for (int i = 0; i < AT_ONCE; i++) has_processes ? wait(NULL) : pthread_join(threads[i], NULL);
    }
    lasting();
}

// Two threads work side by side, then one naps while the other waits for it, then both work again.
// It prints its CPU time.
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "spin.h"

static pthread_barrier_t meeting;

APART void work(void) { SPIN(300); }
APART void nap(void) { usleep(500000); }
APART void meet(void) { pthread_barrier_wait(&meeting); }

static void *helper(void *unused) {
    pthread_setname_np(pthread_self(), "helper");
    work(), meet(), meet(), work();
    return unused;
}

int main(void) {
    pthread_t thread;
    struct rusage used;
    pthread_barrier_init(&meeting, NULL, 2);
    pthread_create(&thread, NULL, helper, NULL);
    work(), meet(), nap(), meet(), work();
    pthread_join(thread, NULL);
    getrusage(RUSAGE_SELF, &used);
    printf("%f\n", used.ru_utime.tv_sec + used.ru_stime.tv_sec +
                       (used.ru_utime.tv_usec + used.ru_stime.tv_usec) / 1e6);
    return 0;
}

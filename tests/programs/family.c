// Spends 100 ms each: before main, in a named thread, in a child, and in that child after an exec.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

__attribute__((constructor)) APART static void before_main(int argc) { if (argc == 1) SPIN(100); }
APART static void in_child(void) { SPIN(100); }
APART static void after_exec(void) { SPIN(100); }

APART static void *in_thread(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    SPIN(100);
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1) return after_exec(), 0;
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    if (!fork()) {
        in_child();
        execl("./relative", argv[0], "again", NULL);
    }
    return wait(NULL) < 0;
}

// Runs under frames of which most pages are never touched: on the first thread, and on another.
#include <pthread.h>

#include "spin.h"

#define KEPT(array) __asm__ volatile("" ::"r"(array) : "memory")

APART void work(void) { SPIN(500); }

APART void under_large_frame(void) {
    char large[40000];
    large[0] = 1;
    KEPT(large);
    work();
    KEPT(large);
}

APART void *in_thread(void *unused) {
    under_large_frame();
    KEPT(unused);
    return NULL;
}

// It goes below the pages that the start of the process has used.
APART void far_down(void) {
    char larger[200000];
    KEPT(larger);
    under_large_frame();
    KEPT(larger);
}

int main(void) {
    pthread_t thread;
    far_down();
    pthread_create(&thread, NULL, in_thread, NULL);
    return pthread_join(thread, NULL);
}

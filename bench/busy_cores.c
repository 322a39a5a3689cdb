// Keeps THREADS threads busy for SECONDS of CPU time each, under DEPTH frames of 200 bytes.
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

static double seconds;
static int depth;

__attribute__((noipa)) static long descend(int levels, unsigned path);

#define LEVEL(name)                                                      \
    __attribute__((noipa)) static long name(int levels, unsigned path) { \
        volatile long locals[20];                                        \
        for (int i = 0; i < 20; i++) locals[i] = path * (long)i << 40;   \
        return descend(levels - 1, path) + locals[levels % 20];          \
    }
LEVEL(left)
LEVEL(right)

// The innermost eight levels differ from one call to the next.
static long descend(int levels, unsigned path) {
    if (levels) return (levels <= 8 && path >> levels & 1 ? left : right)(levels, path) + 1;
    for (volatile int turn = 0; turn < 20000; turn++) continue;
    return 0;
}

static void *work(void *unused) {
    struct timespec used = {0};
    for (unsigned path = 0; used.tv_sec + used.tv_nsec / 1e9 < seconds; path++) {
        descend(depth / 2, path);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int count = atoi(argv[1]);
    seconds = atof(argv[2]), depth = atoi(argv[3]);
    pthread_t threads[count];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    return 0;
}

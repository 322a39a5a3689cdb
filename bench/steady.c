// steady ROUNDS EXTRA: the same mixed work in every run, with 1 + EXTRA times as much in multiply.
// Nothing goes by the clock, so whatever slows one kind of work shows in the shares.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define APART __attribute__((noinline, noclone))
#define CELLS (1u << 21)

static unsigned links[CELLS], keys[1000];
static char from[1 << 18], to[1 << 18];
static volatile double sink;

APART static void multiply(int turns) {
    unsigned long x = 1;
    for (int i = 0; i < turns; i++) x = x * 6364136223846793005 + 1;
    sink = x;
}

APART static void chase(void) {
    static unsigned at;
    for (int i = 0; i < 15000; i++) at = links[at];
    sink = at;
}

APART static void branch(void) {
    for (unsigned i = 0, x = 1; i < 100000; i++)
        if ((x = x * 1664525 + 1013904223) >> 31) sink = i;
}

APART static void waves(void) {
    for (int i = 0; i < 20000; i++) sink = sin(i) * exp(i * 1e-4);
}

static int order(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

APART static void library(void) {
    for (unsigned i = 0; i < 1000; i++) keys[i] = i * 2654435761u >> 8;
    qsort(keys, 1000, sizeof *keys, order);
    for (int i = 0; i < 20; i++) from[i] = i, memcpy(to, from, sizeof to), sink = to[i];
    for (int i = 0; i < 500; i++) getppid();
}

int main(int argc, char **argv) {
    for (unsigned i = 0; i < CELLS; i++) links[i] = (i * 1664525 + 1013904223) % CELLS;
    for (int left = argc > 2 ? atoi(argv[1]) : 0; left; left--)
        multiply(1e6 * (1 + atof(argv[2]))), chase(), branch(), waves(), library();
    return 0;
}

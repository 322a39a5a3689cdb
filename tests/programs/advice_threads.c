// advice_threads CASE: mistakes without OpenCL, and their repaired twins. Each does one job for
// half a second of CPU time, and prints the job's elapsed time.
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#define ITEMS (1 << 16)
float in[ITEMS], out[ITEMS];

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

#define STEP(x) ((x) * (x) * 0.25f + 0.3f)
#define APART __attribute__((noinline))

static APART void pass(int first, int last) {
    for (int n = first; n < last; n++) out[n] = STEP(STEP(in[n]));
}

static APART void serial(void) {
    for (int round = 0; round < 1024; round++) pass(0, ITEMS);
}

static APART void parallel(void) {
#pragma omp parallel for schedule(dynamic)
    for (int part = 0; part < 256; part++)
        for (int round = 0; round < 1024; round++) pass(part * 256, part * 256 + 256);
}

static APART void small_chunks(void) {
#pragma omp parallel for schedule(dynamic, 1)
    for (unsigned n = 0; n < 64 * ITEMS; n++) out[n % ITEMS] = 1;
}

static APART void large_chunks(void) {
#pragma omp parallel for schedule(dynamic, 1)
    for (int n = 0; n < 64 * ITEMS; n += 4096) pass(n % ITEMS, n % ITEMS + 4096);
}

// One thread has all the work, in parts that are too short for the others to go to sleep.
static APART void uneven(void) {
#pragma omp parallel for
    for (int part = 0; part < 64; part++)
        for (int round = 0; !part && round < 4; round++) pass(0, ITEMS);
}

static APART void powers(void) {
    for (int n = 0; n < ITEMS; n++) out[n] = powf(in[n], 5);
}

static APART void products(void) {
    for (int n = 0; n < ITEMS; n++) out[n] = in[n] * in[n] * in[n] * in[n] * in[n];
}

#define CASE(job) {#job, job}
static const struct {
    const char *name;
    void (*job)(void);
} cases[] = {CASE(serial), CASE(parallel), CASE(small_chunks), CASE(large_chunks),
             CASE(uneven), CASE(powers), CASE(products), {0}};

int main(int argc, char **argv) {
    int n = 0, jobs = 0;
    while (cases[n].name && (argc < 2 || strcmp(cases[n].name, argv[1]))) n++;
    if (!cases[n].name) return 2;
    for (int item = 0; item < ITEMS; item++) in[item] = 1 + item % 97 / 100.0f;
    double start = seconds(CLOCK_MONOTONIC);
    while (seconds(CLOCK_PROCESS_CPUTIME_ID) < 0.5) cases[n].job(), jobs++;
    printf("%s %.6f\n", cases[n].name, (seconds(CLOCK_MONOTONIC) - start) / jobs);
    return 0;
}

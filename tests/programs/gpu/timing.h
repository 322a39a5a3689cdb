// What the CUDA test programs share.
#pragma once
#include <cstdio>
#include <cstdlib>
#include <ctime>

#define CHECK(call) check(call, __LINE__)

static void check(int status, int line) {
    if (status) fprintf(stderr, "CUDA error %d at line %d\n", status, line), exit(1);
}

static double now_ms() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

// Prints the name, and the milliseconds that the launches took.
template <class Launch> void timed(const char *name, int launches, Launch launch) {
    double start = now_ms();
    for (int i = 0; i < launches; i++) launch();
    CHECK(cudaDeviceSynchronize());
    printf("%s %.3f\n", name, now_ms() - start);
}

// context_switches ROUNDS: two processes pass a byte to and fro on one CPU, which is as many context
// switches a second as a program can make. It prints the CPU nanoseconds for each switch.
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char **argv) {
    long rounds = argc > 1 ? atol(argv[1]) : 200000;
    int there[2], back[2];
    char byte = 0;
    cpu_set_t one = {0};
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back)) return 1;
    if (!fork()) {
        close(there[1]);
        while (read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1);
        return 0;
    }
    for (long round = 0; round < rounds; round++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
    printf("%.0f\n", 1e9 * clock() / CLOCKS_PER_SEC / rounds);  // Each process has one a round.
    return 0;
}

// Ranks work and meet in turns, and rank 1 has extra work: ranks work|sleep|even|die.
// Without WITH_MPI it uses no library, and its ranks never meet. Even ones print their seconds of
// work and of life.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "spin.h"

APART static void shared_work(void) { SPIN(10); }
APART static void extra_work(void) { SPIN(40); }

static double seconds(void) {
    struct timespec now;
    return clock_gettime(CLOCK_MONOTONIC, &now), now.tv_sec + now.tv_nsec / 1e9;
}

int main(int count, char **arguments) {
    const char *how = arguments[1];
    int is_even = !strcmp(how, "even");
    double began = seconds(), worked = 0;
    int rank = atoi(getenv("SLURM_PROCID") ?: getenv("RANK") ?: "0");
#ifdef WITH_MPI
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
#endif
    for (int round = 0; round < (is_even ? 120 : 25); round++) {
        worked -= seconds(), shared_work(), worked += seconds();
        if (rank == 1 && !strcmp(how, "work")) extra_work();
        if (rank == 1 && !strcmp(how, "sleep")) usleep(60000);
        if (rank == 1 && !strcmp(how, "die") && round == 15) raise(SIGKILL);
#ifdef WITH_MPI
        MPI_Barrier(MPI_COMM_WORLD);
#endif
    }
#ifdef WITH_MPI
    MPI_Finalize();
#endif
    if (is_even) printf("%f %f\n", worked, seconds() - began);
}

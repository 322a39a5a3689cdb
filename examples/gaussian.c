// gaussian [--size EQUATIONS]: gaussian.py's elimination in C, for machines without OpenCL.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Each row of the matrix is followed by its right-hand side. No pivoting is needed, because the
// matrix is diagonally dominant.
static int size = 1536;
#define AT(row, column) rows[(size_t)(row) * (size + 1) + (column)]

// How much of the pivot's row to take from each row below it.
__attribute__((noinline)) void fan1(const float *rows, float *factors, int pivot) {
    for (int row = pivot + 1; row < size; row++) factors[row] = AT(row, pivot) / AT(pivot, pivot);
}

// Takes it.
__attribute__((noinline)) void fan2(float *rows, const float *factors, int pivot) {
    for (int row = pivot + 1; row < size; row++)
        for (int column = pivot; column <= size; column++)
            AT(row, column) -= factors[row] * AT(pivot, column);
}

int main(int argc, char **argv) {
    if (argc > 1) size = argc == 3 && !strcmp(argv[1], "--size") ? atoi(argv[2]) : 0;
    if (size < 1) return fputs("usage: gaussian [--size EQUATIONS]\n", stderr), 2;
    float *rows = calloc(size, (size + 1ul) * sizeof *rows);
    float *factors = calloc(size, sizeof *factors);
    if (!rows || !factors) return perror("gaussian"), 1;
    // Each right-hand side is its row's sum, so every unknown is 1.
    for (int row = 0; row < size; row++)
        for (int column = 0; column < size; column++) {
            AT(row, column) = drand48() + (row == column ? size : 0);
            AT(row, size) += AT(row, column);
        }

    for (int pivot = 0; pivot < size - 1; pivot++) {
        fan1(rows, factors, pivot);
        fan2(rows, factors, pivot);
    }

    float error = 0;
    for (int row = size - 1; row >= 0; row--) {
        for (int column = row + 1; column < size; column++)
            AT(row, size) -= AT(row, column) * AT(column, size);
        AT(row, size) /= AT(row, row);
        if (!(fabsf(AT(row, size) - 1) <= error)) error = fabsf(AT(row, size) - 1);
    }
    printf("solved %d equations in plain C; largest error %.1e\n", size, error);
    return !(error < 1e-3);
}

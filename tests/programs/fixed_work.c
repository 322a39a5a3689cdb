// fixed_work [MILLIONS]: the same instructions on every run, 3/4 of them in heavy and 1/4 in light.
// It makes no system calls, at which an emulated PMU's samples would gather.
#include <stdlib.h>

#include "spin.h"

APART void heavy(int turns) { for (volatile int left = turns; left; left--); }
APART void light(int turns) { for (volatile int left = turns; left; left--); }

int main(int argc, char **argv) {
    int millions = argc > 1 ? atoi(argv[1]) : 50;
    heavy(750000 * millions), light(250000 * millions);
    return 0;
}

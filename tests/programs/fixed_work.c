// fixed_work [MILLIONS]: the same instructions on every run, 3/4 of them in heavy and 1/4 in light.
// It makes no system calls, at which an emulated PMU's samples would gather.
#include <stdlib.h>

#include "spin.h"

APART void heavy(void) { for (volatile int turn = 0; turn < 7500000; turn++); }
APART void light(void) { for (volatile int turn = 0; turn < 2500000; turn++); }

int main(int argc, char **argv) {
    for (int left = argc > 1 ? atoi(argv[1]) : 50; left > 0; left -= 10) heavy(), light();
    return 0;
}

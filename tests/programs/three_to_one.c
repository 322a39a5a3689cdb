// three_to_one [MILLISECONDS]: main calls work, which spends 3/4 in heavy and 1/4 in light.
#include <stdlib.h>

#include "spin.h"

#ifndef HEAVY
#define HEAVY heavy
#define LIGHT light
#endif

APART void HEAVY(double ms) { SPIN(3 * ms); }
APART void LIGHT(double ms) { SPIN(ms); }

APART void work(double ms) {
    for (; ms > 0; ms -= 200) HEAVY(50), LIGHT(50);
}

int main(int argc, char **argv) {
    work(argc > 1 ? atof(argv[1]) : 400);
    return 0;
}

// Two loops of equal cost a round, whose rounds are 3:1. The second is inlined.
#include <stdlib.h>

static inline __attribute__((always_inline)) unsigned helper(unsigned x, long rounds) {
    for (long i = 0; i < rounds; i++) // light
        x = x * x + 3;                // light
    return x;
}

__attribute__((noinline)) unsigned work(unsigned x, long rounds) {
    for (long i = 0; i < 3 * rounds; i++) // heavy
        x = x * x + 1;                    // heavy
    x = helper(x, rounds);                // call
    return x + rand();
}

int main(int count, char **words) {
    unsigned x = count;
    for (int n = 0; n < 100; n++) x = work(x, 600000);
    return x == 42;
}

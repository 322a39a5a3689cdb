// varied_stacks SECONDS: for that much CPU time, walks 40 calls deep through 2,000 functions. Each
// chooses one of two callees at random, so hardly any two samples have the same stack.
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

enum { FUNCTIONS = 2000, DEPTH = 40 };
static void (*const functions[FUNCTIONS])(uint64_t, int);

#define DEFINE(n) \
    __attribute__((noinline)) static void f##n(uint64_t choices, int depth) { \
        for (volatile int i = 0; i < (depth ? 4 : 4000); i++); \
        if (depth) functions[(n * 37 + choices % 2 * 911) % FUNCTIONS](choices / 2, depth - 1); \
    }
#define NAME(n) f##n,
#define TEN(X, t) X(t##0) X(t##1) X(t##2) X(t##3) X(t##4) X(t##5) X(t##6) X(t##7) X(t##8) X(t##9)
#define HUNDRED(X, t) \
    TEN(X, t##0) TEN(X, t##1) TEN(X, t##2) TEN(X, t##3) TEN(X, t##4) \
    TEN(X, t##5) TEN(X, t##6) TEN(X, t##7) TEN(X, t##8) TEN(X, t##9)
#define THOUSAND(X, t) \
    HUNDRED(X, t##0) HUNDRED(X, t##1) HUNDRED(X, t##2) HUNDRED(X, t##3) HUNDRED(X, t##4) \
    HUNDRED(X, t##5) HUNDRED(X, t##6) HUNDRED(X, t##7) HUNDRED(X, t##8) HUNDRED(X, t##9)
#define ALL(X) THOUSAND(X, 1) THOUSAND(X, 2)

ALL(DEFINE)
static void (*const functions[FUNCTIONS])(uint64_t, int) = {ALL(NAME)};

int main(int argc, char **argv) {
    uint64_t random = 1;
    while (argc > 1 && clock() < atof(argv[1]) * CLOCKS_PER_SEC)
        for (int round = 0; round < 1000; round++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            functions[0](random >> 20, DEPTH - 1);
        }
    return 0;
}

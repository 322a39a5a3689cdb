// deep_stacks SECONDS: walks a fixed random call graph, about 48 frames deep, for that much CPU time.
#include <stdlib.h>
#include <time.h>

static void (*const functions[64])(unsigned, int);

#define DEFINE(n) \
    __attribute__((noinline)) static void f##n(unsigned path, int depth) { \
        if (!depth) \
            for (volatile int i = 0; i < 2000 + n; i++); \
        for (unsigned call = 0; depth && call < 1 + (depth % 4 == 1); call++) \
            functions[path >> 26](path * 2654435761u + call * 0x9E3779B9u + n, depth - 1); \
    }
#define NAME(n) f##n,
#define EIGHT(X, t) X(t##0) X(t##1) X(t##2) X(t##3) X(t##4) X(t##5) X(t##6) X(t##7)
#define ALL(X) EIGHT(X, 1) EIGHT(X, 2) EIGHT(X, 3) EIGHT(X, 4) EIGHT(X, 5) EIGHT(X, 6) EIGHT(X, 7) EIGHT(X, 8)

ALL(DEFINE)
static void (*const functions[64])(unsigned, int) = {ALL(NAME)};

int main(int argc, char **argv) {
    for (unsigned round = 0; argc > 1 && clock() < atof(argv[1]) * CLOCKS_PER_SEC; round++)
        functions[0](round % 16 * 0x10000000u, 45);
    return 0;
}

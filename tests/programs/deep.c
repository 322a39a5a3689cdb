// Call chains that only DWARF can follow: built without frame pointers, it spends 200 ms each
// under main > outer > middle, under a signal handler, and under a recursion with large frames.
#include <signal.h>
#include <stdlib.h>

#include "spin.h"

#define NO_TAIL_CALL __asm__ volatile("")

APART void leaf(void) { SPIN(200); }
APART void middle(void) { leaf(); NO_TAIL_CALL; }
APART void outer(int size) {
    _Alignas(64) volatile char aligned[64];
    volatile char sized[size];
    aligned[0] = sized[0] = 1;
    middle();
    NO_TAIL_CALL;
}

APART void in_handler(int number) { SPIN(200); }
APART void interrupted(void) { raise(SIGUSR1); NO_TAIL_CALL; }

APART void bottom(void) { SPIN(200); }
APART void recurse(int depth) {
    volatile char large[1024];
    large[0] = depth;
    depth ? recurse(depth - 1) : bottom();
    NO_TAIL_CALL;
}

int main(int argc, char **argv) {
    outer(argc * 100);
    signal(SIGUSR1, in_handler);
    interrupted();
    recurse(20);
    return 0;
}

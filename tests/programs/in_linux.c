// in_linux [DEPTH]: spends time in a system call, in its own code and in the vDSO, below DEPTH calls.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

static char buffer[1 << 20];

// Touches new pages too. The C library's `read` has no frame pointer, and so hides its caller.
APART void take(int file) { syscall(SYS_read, file, buffer, sizeof buffer); }
APART void in_call(int file) { FOR_MS(100) take(file); }
APART void in_itself(void) { SPIN(100); }

APART void in_vdso(void) {
    struct timespec now;
    FOR_MS(100) for (int i = 0; i < 10000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

APART void below(int depth) {
    if (depth) return below(depth - 1);
    in_call(open("/dev/urandom", O_RDONLY));
    in_itself();
    in_vdso();
}

int main(int argc, char **argv) {
    below(argc > 1 ? atoi(argv[1]) : 0);
    return 0;
}

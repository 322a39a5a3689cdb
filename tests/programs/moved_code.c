// Copies one of its functions into plain memory at the same address, as for large pages.
// Usage: moved_code remap|refill|change MILLISECONDS
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "spin.h"

enum { PAGE = 65536, ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS };

APART __attribute__((aligned(PAGE))) void moved(double ms) { SPIN(ms); }

__attribute__((aligned(PAGE))) int main(int argc, char **argv) {
    (void)argc;
    char *copy = memcpy(mmap(0, PAGE, PROT_READ | PROT_WRITE, ANONYMOUS, -1, 0), moved, PAGE);
    if (!strcmp(argv[1], "change")) copy[2048] ^= 1;
    if (!strcmp(argv[1], "refill")) {
        mmap(moved, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, ANONYMOUS | MAP_FIXED, -1, 0);
        SPIN(5);
        memcpy(moved, copy, PAGE);
    } else {
        mremap(copy, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved);
        mprotect(moved, PAGE, PROT_READ | PROT_EXEC);
    }
    __builtin___clear_cache((char *)moved, (char *)moved + PAGE);
    puts("moved"), fflush(stdout);
    moved(atof(argv[2]));
}

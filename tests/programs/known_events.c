// known_events N: `many` takes 3N page faults and calls getppid 3N times, and `few` N of each.
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

// Inline, because libc's wrapper has no frame, and would hide its caller.
static inline __attribute__((always_inline)) void ask_for_parent(void) {
#ifdef __aarch64__
    register long number __asm__("x8") = SYS_getppid;
    __asm__ volatile("svc 0" : : "r"(number) : "x0", "memory");
#else
    long number = SYS_getppid;
    __asm__ volatile("syscall" : "+a"(number) : : "rcx", "r11", "memory");
#endif
}

#define WORK(count) \
    long page = sysconf(_SC_PAGESIZE), size = ((count) + 1) * page; \
    volatile char *memory = mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); \
    madvise((void *)memory, size, MADV_NOHUGEPAGE); \
    for (long n = 0; n < (count); n++) memory[n * page] = 1, ask_for_parent()

APART void many(long count) { WORK(count); }
APART void few(long count) { WORK(count); }

int main(int argc, char **argv) {
    long count = argc > 1 ? atol(argv[1]) : 0;
    many(3 * count);
    few(count);
    return 0;
}

// Native work for turns.py. Each pair is two functions, so that a sample shows whose turn it was.
#include <stddef.h>
#include <sys/mman.h>

#define SPIN(name, factor)                                                  \
    unsigned name(unsigned rounds) {                                        \
        volatile unsigned value = 1;                                        \
        while (rounds--) value = value * factor + 1;                        \
        return value;                                                       \
    }

// Spends about half of its time in page faults.
#define TOUCH(name, spin)                                                                   \
    unsigned name(unsigned pages) {                                                         \
        size_t size = pages * 4096;                                                         \
        char *memory = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);    \
        for (size_t at = 0; at < size; at += 4096) memory[at] = spin(500);                  \
        return munmap(memory, size) + 1;                                                    \
    }

SPIN(spin_for_first, 3)
SPIN(spin_for_second, 5)
TOUCH(touch_for_first, spin_for_first)
TOUCH(touch_for_second, spin_for_second)

unsigned call_back(unsigned (*function)(void)) { return function() + 1; }

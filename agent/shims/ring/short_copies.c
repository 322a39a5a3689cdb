#include "short_copies.h"

#include <unistd.h>

#define SMALLEST_PAGE 4096

void count_short_copy(struct short_copies *copies, uint32_t tid, uint64_t end) {
    uint64_t page = (end + SMALLEST_PAGE - 1) / SMALLEST_PAGE;  // A copy may stop just before it.
    struct short_copy *known = &copies->counted[(page + 31 * tid) % COUNTED_ENDS];
    if (known->tid != tid || known->end != page * SMALLEST_PAGE)
        *known = (struct short_copy){.tid = tid, .end = page * SMALLEST_PAGE};
    uint32_t count = ++known->count;
    int is_power_of_four = !(count & (count - 1)) && count & 0x55555554;
    if (is_power_of_four && write(copies->pipe, known, sizeof *known) < 0) return;  // It is full.
}

// Tells return addresses from data, in a program that is linked to low addresses.
//
// Its code is at a few million, where counts, prices and short texts are too. So there a word is
// kept only if the program's file shows that code can return to it.
#pragma once
#include <stdint.h>

#define LOW_ADDRESS_BITS 32
#define LOW_PAGE_BYTES 4096
#define REMEMBERED_LOW_PAGES 4096

struct low_pages {
    struct low_page {
        uint64_t image, start;
        uint8_t can_return_to[LOW_PAGE_BYTES / 8];  // A bit for each address.
    } at[REMEMBERED_LOW_PAGES];
};

// Returns whether a low address in code may be a return address. If the file of process `pid` can
// no longer be read, any may be. `image` is a number for that file, and is never 0.
int can_return_to(struct low_pages *pages, uint32_t pid, uint64_t image, uint64_t address);

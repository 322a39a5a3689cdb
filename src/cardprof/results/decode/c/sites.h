// Finds the region and the location of an address, and remembers the latest answers.
#pragma once
#include "decoder.h"

// Returns the number of the live region that holds the address. It asks Python if there is none.
uint32_t region_at(struct decoder *decoder, uint32_t space, uint64_t address);

// Returns the one slot in which this address can be remembered.
static inline struct known_site *slot_of_site(struct decoder *decoder, uint32_t space,
                                              uint64_t address) {
    uint64_t mixed = (address ^ (uint64_t)space << 24) * 0x9E3779B97F4A7C15ull;
    return &decoder->sites[mixed >> (64 - SITE_BITS)];
}

// Returns whether the slot holds this address, and its region is still live.
ALWAYS_INLINE int is_current(const struct decoder *decoder, const struct known_site *known,
                             uint32_t space, uint64_t address) {
    const struct region *region = &decoder->regions.at[known->site.region];
    return known->address == address && region->space == space && region->is_live;
}

// This runs for each frame, so it is inlined.
ALWAYS_INLINE struct site site_at(struct decoder *decoder, uint32_t space, uint64_t address) {
    struct known_site *known = slot_of_site(decoder, space, address);
    if (!is_current(decoder, known, space, address)) {
        uint32_t number = region_at(decoder, space, address);
        const struct region *region = &decoder->regions.at[number];
        uint32_t location = intern(&decoder->locations, 2, region->module, address - region->bias);
        *known = (struct known_site){address, {.region = number, .location = location}};
    }
    return known->site;
}

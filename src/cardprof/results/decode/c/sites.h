// Finds the region and the location of an address, and remembers the latest answers.
#pragma once
#include "decoder.h"

// Returns the number of the live region that holds the address. It asks Python if there is none.
uint32_t region_at(struct decoder *decoder, uint32_t space, uint64_t address);

// Returns the one slot in which this address can be remembered.
static inline struct known_site *slot_of_site(struct decoder *decoder, uint32_t space,
                                              uint64_t address) {
    return &decoder->sites[hash(address, space) % REMEMBERED_SITES];
}

// This runs for each frame, so it is inlined.
ALWAYS_INLINE struct site site_at(struct decoder *decoder, uint32_t space, uint64_t address) {
    struct known_site *known = slot_of_site(decoder, space, address);
    const struct region *old = &decoder->regions.at[known->site.region];
    if (known->address != address || old->space != space || !old->is_live) {
        uint32_t number = region_at(decoder, space, address);
        const struct region *region = &decoder->regions.at[number];
        uint32_t location = intern(&decoder->locations, 2, region->module, address - region->bias);
        *known = (struct known_site){address, {number, location}};
    }
    return known->site;
}

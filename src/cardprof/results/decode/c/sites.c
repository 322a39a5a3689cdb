#include "sites.h"

#define PAGE_SHIFT 12

static int holds(const struct decoder *decoder, uint32_t number, uint64_t address) {
    const struct region *region = &decoder->regions.at[number];
    return region->is_live && region->first <= address && address <= region->last;
}

static uint32_t *region_of_place(struct decoder *decoder, uint64_t space, uint64_t place) {
    uint32_t number = intern(&decoder->places, 2, space, place);
    REACH(decoder->region_of_place, number);
    return &decoder->region_of_place.at[number];
}

uint32_t region_at(struct decoder *decoder, uint32_t space, uint64_t address) {
    uint32_t *region;
    // A JIT puts many regions in one page. Each gets the largest place that no other has taken.
    for (uint64_t shift = PAGE_SHIFT;; shift -= 2) {
        region = region_of_place(decoder, space | shift << 32, address >> shift);
        if (!shift || !decoder->regions.at[*region].is_live || holds(decoder, *region, address)) break;
    }
    if (!holds(decoder, *region, address)) {
        size_t next = decoder->regions.size;
        REACH(decoder->regions, next);
        decoder->regions.size = next;
        uint32_t answer = decoder->ask.region(space, address);
        if (!answer || answer >= decoder->regions.size) longjmp(out_of_memory, 1);
        *region = answer;
        decoder->regions.at[answer].space = space;
    }
    return *region;
}

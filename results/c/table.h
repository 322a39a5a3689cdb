// Growing arrays, and a table that numbers distinct keys densely in order of arrival.
#pragma once
#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

// Each exported function that allocates sets this first, and reports failure when it is jumped to.
extern __thread jmp_buf out_of_memory;

#define ARRAY(type) struct { type *at; size_t size, room; }

// Makes `index` valid. New elements are zero.
#define REACH(array, index) \
    ((index) < (array).size ? (void)0 \
        : grow((void **)&(array).at, &(array).size, &(array).room, (index), sizeof *(array).at))

static inline void grow(void **at, size_t *size, size_t *room, size_t index, size_t item) {
    if (index >= *room) {
        size_t wanted = index + index / 2 + 64;
        void *moved = index < UINT32_MAX - 1 ? realloc(*at, wanted * item) : NULL;
        if (!moved) longjmp(out_of_memory, 1);
        *at = moved, *room = wanted;
    }
    memset((char *)*at + *size * item, 0, (index + 1 - *size) * item);
    *size = index + 1;
}

// A key is `width` words, 1 or 2. Key n stands at keys.at[n * width].
struct table {
    ARRAY(uint64_t) keys;
    uint32_t *slots;  // A key's number plus one, or 0.
    size_t mask;
};

static inline size_t hash(uint64_t first, uint64_t second) {
    uint64_t mixed = (first ^ second * 0xC2B2AE3D27D4EB4Full) * 0x9E3779B97F4A7C15ull;
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull >> 32;
}

static inline void rehash(struct table *table, int width) {
    size_t mask = table->mask ? table->mask * 2 + 1 : 1023;
    uint32_t *slots = calloc(mask + 1, sizeof *slots);
    if (!slots) longjmp(out_of_memory, 1);
    free(table->slots);
    table->slots = slots, table->mask = mask;
    for (size_t number = 0; number < table->keys.size / width; number++) {
        const uint64_t *key = table->keys.at + number * width;
        size_t at = hash(key[0], width == 2 ? key[1] : 0) & mask;
        while (slots[at]) at = (at + 1) & mask;
        slots[at] = number + 1;
    }
}

static inline uint32_t intern(struct table *table, int width, uint64_t first, uint64_t second) {
    size_t count = table->keys.size / width;
    if (count * 2 >= table->mask) rehash(table, width);
    size_t at = hash(first, second) & table->mask;
    for (; table->slots[at]; at = (at + 1) & table->mask) {
        const uint64_t *key = table->keys.at + (size_t)(table->slots[at] - 1) * width;
        if (key[0] == first && (width == 1 || key[1] == second)) return table->slots[at] - 1;
    }
    REACH(table->keys, count * width + width - 1);
    table->keys.at[count * width] = first;
    if (width == 2) table->keys.at[count * width + 1] = second;
    table->slots[at] = count + 1;
    return count;
}

static inline void free_table(struct table *table) {
    free(table->keys.at);
    free(table->slots);
}

// A prefix tree is a table of (parent, label). Node 0 is the root; a parent precedes its children.
#define NO_LABEL UINT32_MAX

static inline uint32_t child_of(struct table *tree, uint32_t parent, uint32_t label) {
    return intern(tree, 1, (uint64_t)label << 32 | parent, 0);
}

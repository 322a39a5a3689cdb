// Growing arrays, and a table that numbers distinct keys densely in order of arrival.
#pragma once
#include <setjmp.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define EXPORT __attribute__((visibility("default")))

// Each exported function that allocates sets this first, and reports failure when it is jumped to.
extern __thread jmp_buf out_of_memory;

// Asks for large pages. Tables are read at random, and with small ones each read would miss the TLB.
static inline void *with_large_pages(void *memory, size_t size) {
    if (memory && size >= 4 << 20) madvise((void *)((uintptr_t)memory & -4096), size, MADV_HUGEPAGE);
    return memory;
}

static inline void *zeroed_pages(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

#define ARRAY(type) struct { type *at; size_t size, room; }

// Makes `index` valid. New elements are zero.
#define REACH(array, index) \
    ((index) < (array).size ? (void)0 \
        : grow((void **)&(array).at, &(array).size, &(array).room, (index), sizeof *(array).at))

#define PUSH(array, ...)                                       \
    do {                                                       \
        size_t end = (array).size;                             \
        if (end >= (array).room) REACH(array, end);            \
        (array).at[end] = __VA_ARGS__, (array).size = end + 1; \
    } while (0)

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
    size_t mask, used;
};

static inline size_t hash(uint64_t first, uint64_t second) {
    uint64_t mixed = (first ^ second * 0xC2B2AE3D27D4EB4Full) * 0x9E3779B97F4A7C15ull;
    return (mixed ^ mixed >> 32) * 0xD6E8FEB86659FD93ull >> 32;
}

static inline void rehash(struct table *table, int width) {
    size_t mask = table->mask ? table->mask * 4 + 3 : 1023;
    uint32_t *slots = with_large_pages(calloc(mask + 1, sizeof *slots), (mask + 1) * 4);
    if (!slots) longjmp(out_of_memory, 1);
    for (size_t old = 0; table->slots && old <= table->mask; old++) {
        if (!table->slots[old]) continue;
        const uint64_t *key = table->keys.at + (size_t)(table->slots[old] - 1) * width;
        size_t at = hash(key[0], width == 2 ? key[1] : 0) & mask;
        while (slots[at]) at = (at + 1) & mask;
        slots[at] = table->slots[old];
    }
    free(table->slots);
    table->slots = slots, table->mask = mask;
}

#define ALWAYS_INLINE static inline __attribute__((always_inline))

ALWAYS_INLINE uint32_t append_key(struct table *table, int width, uint64_t first, uint64_t second) {
    size_t at = table->keys.size;
    if (at + width > table->keys.room) REACH(table->keys, at + width - 1);
    table->keys.size = at + width;
    table->keys.at[at] = first;
    if (width == 2) table->keys.at[at + 1] = second;
    return at / width;
}

// Returns the key's slot, or the empty one where it belongs. The table must not be new.
ALWAYS_INLINE uint32_t *slot_of(const struct table *table, int width, uint64_t first,
                                uint64_t second) {
    for (size_t at = hash(first, second) & table->mask;; at = (at + 1) & table->mask) {
        if (!table->slots[at]) return &table->slots[at];
        const uint64_t *key = table->keys.at + (size_t)(table->slots[at] - 1) * width;
        if (key[0] == first && (width == 1 || key[1] == second)) return &table->slots[at];
    }
}

// Returns the key's number, and adds the key if it is new.
ALWAYS_INLINE uint32_t intern(struct table *table, int width, uint64_t first, uint64_t second) {
    if (table->used * 2 >= table->mask) rehash(table, width);
    uint32_t *slot = slot_of(table, width, first, second);
    if (!*slot) *slot = append_key(table, width, first, second) + 1, table->used++;
    return *slot - 1;
}

static inline void free_table(struct table *table) {
    free(table->keys.at);
    free(table->slots);
}

// A prefix tree is a table of (parent, label). Node 0 is the root; a parent precedes its children.
#define NO_LABEL UINT32_MAX

// Returns the node of `label` under `parent`, and adds it if it is new.
// A new stack's nodes are made one after another, so most children directly follow their parent.
// Those are found there, in memory that is already cached, and are never hashed.
ALWAYS_INLINE uint32_t child_of(struct table *tree, uint32_t parent, uint32_t label) {
    uint64_t key = (uint64_t)label << 32 | parent;
    if ((size_t)parent + 1 >= tree->keys.size) return append_key(tree, 1, key, 0);
    return tree->keys.at[parent + 1] == key ? parent + 1 : intern(tree, 1, key, 0);
}

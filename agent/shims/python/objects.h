// Reads CPython's objects for a walker. Only the walker's own files include this.
#pragma once
#include <string.h>

#include "frames.h"
#include "layouts.h"

static inline int fetch(const struct python_walker *walker, void *to, uint64_t address,
                        size_t size) {
    if (address < 4096) return 0;
    if (walker->read) return walker->read(walker->context, to, address, size);
    memcpy(to, (const void *)(uintptr_t)address, size);
    return 1;
}

// Returns the word at that address, or 0 if it cannot be read.
static inline uint64_t fetch_word(const struct python_walker *walker, uint64_t address) {
    uint64_t word;
    return fetch(walker, &word, address, sizeof word) ? word : 0;
}

// Returns an object's first `size` bytes: the object itself, or a copy in `room`, or NULL.
static inline const uint8_t *view(const struct python_walker *walker, void *room, uint64_t address,
                                  size_t size) {
    if (address < 4096 || address % 8) return NULL;
    if (!walker->read) return (const uint8_t *)(uintptr_t)address;
    return walker->read(walker->context, room, address, size) ? room : NULL;
}

static inline uint64_t word_in(const uint8_t *object, size_t offset) {
    uint64_t word;
    memcpy(&word, object + offset, sizeof word);
    return word;
}

static inline int32_t int_in(const uint8_t *object, size_t offset) {
    int32_t number;
    memcpy(&number, object + offset, sizeof number);
    return number;
}

static inline uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    return hash ^ hash >> 29;
}

// Copies a `str` as UTF-8, and returns its size, or -1. A longer one than PYTHON_MAX_TEXT_BYTES is
// cut.
int python_text(const struct python_walker *walker, uint64_t address, char *to);

// Returns the line of the instruction at that byte offset, or 0 if it has none.
uint32_t python_line(const struct python_walker *walker, const uint8_t *code, int64_t offset);

// Returns the object that is the first argument of a frame, or 0.
uint64_t python_first_argument(const struct python_walker *walker, uint64_t frame);

// For CPython 3.9 and 3.10, whose code objects have no qualified name: returns the `str` with that
// of the method whose code this is, looked up in the class of `receiver` or in itself. 0 if none.
uint64_t python_method_name(const struct python_walker *walker, uint64_t code, uint64_t receiver);

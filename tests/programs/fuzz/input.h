// Turns the bytes that libFuzzer makes up into choices. Past their end, every choice is 0.
#pragma once
#undef NDEBUG
#include <assert.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const uint8_t *input;
static size_t input_left;

static void try_input(void);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    input = data, input_left = size;
    try_input();
    return 0;
}

static inline void take(void *to, size_t size) {
    size_t taken = size < input_left ? size : input_left;
    memset(mempcpy(to, input, taken), 0, size - taken);
    input += taken, input_left -= taken;
}

static inline uint64_t take_number(size_t bytes) {
    uint64_t number = 0;
    take(&number, bytes);
    return number;
}

static inline uint64_t below(uint32_t bound) { return take_number(bound > 256 ? 4 : 1) % bound; }

// Returns a string in memory of just its size, for the caller to free.
static inline char *take_text(void) {
    size_t size = strnlen((const char *)input, input_left);
    char *text = calloc(1, size + 1);
    take(text, size), take_number(1);
    return text;
}

// Returns a descriptor of a file that holds the rest of the input.
static inline int rest_as_file(void) {
    static int file;
    file = file ?: memfd_create("input", 0);
    assert(!ftruncate(file, 0) && pwrite(file, input, input_left, 0) == (ssize_t)input_left);
    return file;
}

// The walker of CPython's frames, on a process whose whole memory is the input, over and over.
#include "input.h"
#include "python/codes.c"
#include "python/frames.c"
#include "python/lines.c"
#include "python/objects.c"

enum { ROOM = 16, CODE_TYPE = 0x10000, MOST_READS = 3000 };

static int reads;

int python_is_abandoned(void) { return 0; }

static int read_input(void *context, void *to, uint64_t address, size_t size) {
    (void)context;
    for (size_t i = 0; i < size; i++) ((uint8_t *)to)[i] = input[(address + i) % input_left];
    return address >> 48 != 0xdead && ++reads < MOST_READS;
}

static int check_description(void *context, const void *description, size_t size) {
    const struct python_description *header = description;
    assert(size == sizeof *header + header->name_size + header->file_size);
    assert(size <= sizeof((struct python_walker *)context)->draft);
    return size % 2;
}

static void try_input(void) {
    struct python_interpreter interpreter = {9 + below(6), 4096, CODE_TYPE, {0, 0}, 1 << 16};
    int64_t offset = (int16_t)take_number(2);
    struct python_walker *walker = calloc(1, sizeof *walker);
    reads = 0;
    if (input_left) {
        // Few inputs look like a CPython, but the walker is ready whatever this answers.
        python_open(walker, &interpreter, read_input, check_description, walker);
        uint8_t code[512];
        struct python_frame frames[ROOM];
        struct python_details details[ROOM] = {0};
        struct python_thread threads[ROOM];
        read_input(NULL, code, 0, sizeof code), python_line(walker, code, offset);
        assert(python_walk(walker, 4096, frames, details, ROOM) <= ROOM);
        python_class_key(walker, python_class_of_self(walker, details) ?: 8192);
        if (interpreter.version < 11) python_method_name(walker, 4096, 8192);
        assert(python_threads(walker, threads, ROOM) <= ROOM);
    }
    free(walker);
}

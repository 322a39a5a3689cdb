// The C that reads ELF files and objects, which the profiled program may have written.
#include "input.h"
#include "opencl/hidden_symbol.c"
#include "opencl/jit_objects.c"
#include "ring/low_code.c"

int copy_safely(void *to, const void *from, size_t size) { return memcpy(to, from, size), 1; }
word build_callback(const struct call *call) { return call->a[0]; }

void log_write(enum log_kind kind, const struct log_part *parts, size_t count) {
    assert(kind == LOG_GDB_OBJECT && count == 3 && !memcmp(parts[1].data, input, input_left));
}

static void try_input(void) {
    uint64_t page = take_number(1) * LOW_PAGE_BYTES;
    struct object object = {.address = input, .size = input_left};
    announce(&object), free(object.sections);

    int file = rest_as_file();
    address_in_file(file, &(struct search){"", "v", 24, NULL});

    uint8_t code[MARGIN + LOW_PAGE_BYTES + MARGIN] = {0};
    if (read_page(file, page, code))
        for (unsigned at = 0; at < LOW_PAGE_BYTES; at++) is_return_site(code + MARGIN + at, at);
}

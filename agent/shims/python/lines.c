// Finds an instruction's line in its code's table, which has had three formats.
#include "objects.h"

// Hands out a `bytes` object's content byte by byte.
struct stream {
    const struct python_walker *walker;
    uint64_t address, left;
    uint32_t at, size;
    uint8_t bytes[256];
};

// Returns the next byte, or -1 at the end.
static int next(struct stream *in) {
    if (in->at == in->size) {
        uint32_t size = in->left < sizeof in->bytes ? in->left : sizeof in->bytes;
        if (!size || !fetch(in->walker, in->bytes, in->address, size)) return -1;
        in->address += size, in->left -= size, in->at = 0, in->size = size;
    }
    return in->bytes[in->at++];
}

// 3.9: pairs of steps, of the offset and of the line, to where the next line starts.
static int64_t in_steps(struct stream *in, int64_t line, int64_t offset) {
    for (int step; (step = next(in)) >= 0 && (offset -= step) >= 0;) line += (int8_t)next(in);
    return line;
}

// 3.10: pairs of a range's size and the step to its line.
static int64_t in_ranges(struct stream *in, int64_t line, int64_t offset) {
    for (int size; (size = next(in)) >= 0;) {
        int8_t step = next(in);
        if (step != -128) line += step;
        if ((offset -= size) < 0) return step == -128 ? 0 : line;
    }
    return 0;
}

static int64_t signed_number(struct stream *in) {
    uint64_t value = 0;
    for (int shift = 0, byte = 64; byte & 64 && shift < 36; shift += 6)
        value |= (uint64_t)((byte = next(in)) & 63) << shift;
    return value & 1 ? -(int64_t)(value >> 1) : (int64_t)(value >> 1);
}

// From 3.11 on: entries of several forms. Only an entry's first byte has its top bit set.
static int64_t in_locations(struct stream *in, int64_t line, int64_t offset) {
    enum { SAME_LINE = 10, NO_COLUMNS = 13, LONG = 14, NO_LINE = 15 };
    for (int byte; (byte = next(in)) >= 0;) {
        if (byte < 128) continue;
        int form = byte >> 3 & 15;
        if (form == NO_COLUMNS || form == LONG)
            line += signed_number(in);
        else if (form > SAME_LINE && form < NO_COLUMNS)
            line += form - SAME_LINE;
        if ((offset -= 2 * ((byte & 7) + 1)) < 0) return form == NO_LINE ? 0 : line;
    }
    return 0;
}

uint32_t python_line(const struct python_walker *walker, const uint8_t *code, int64_t offset) {
    int64_t line = int_in(code, walker->layout->code_first_line);
    if (offset >= 0) {
        uint64_t table = word_in(code, walker->layout->code_lines);
        struct stream in = {.walker = walker, .address = table + BYTES_DATA};
        in.left = fetch_word(walker, table + OBJECT_SIZE) % (1 << 26);
        uint64_t version = walker->interpreter.version;
        line = version == 9    ? in_steps(&in, line, offset)
               : version == 10 ? in_ranges(&in, line, offset)
                               : in_locations(&in, line, offset);
    }
    return line > 0 ? line : 0;
}

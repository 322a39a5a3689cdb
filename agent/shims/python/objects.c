// Reads strings, and finds methods in classes. See objects.h.
#include "objects.h"

#define MOST_BASES 64
#define MOST_ATTRIBUTES 4096

// Writes one character as UTF-8, and returns its size.
static int encode(uint32_t character, char *to) {
    // Python spells each byte of a file's name that is not UTF-8 as one of these surrogates.
    if (character < 0x80 || (character >= 0xdc80 && character <= 0xdcff)) {
        *to = (char)character;
        return 1;
    }
    int size = character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (int i = size - 1; i > 0; i--, character >>= 6) to[i] = 0x80 | (character & 0x3f);
    to[0] = (char)(0xf00 >> size | character);
    return size;
}

int python_text(const struct python_walker *walker, uint64_t address, char *to) {
    uint8_t header[TEXT_STATE + 1];
    if (!fetch(walker, header, address, sizeof header)) return -1;
    uint64_t length = word_in(header, OBJECT_SIZE);
    unsigned state = header[TEXT_STATE], width = state >> 2 & 7;
    int is_compact = state >> 5 & 1, is_ascii = state >> 6 & 1;
    if (width != 1 && width != 2 && width != 4) return -1;
    uint64_t data = address + (is_ascii ? walker->layout->ascii_text : walker->layout->wide_text);
    if (!is_compact) data = fetch_word(walker, address + walker->layout->wide_text);
    if (is_ascii) {
        int size = length < PYTHON_MAX_TEXT_BYTES ? length : PYTHON_MAX_TEXT_BYTES;
        return fetch(walker, to, data, size) ? size : -1;
    }
    int size = 0;
    for (uint64_t i = 0; i < length && size + 4 <= PYTHON_MAX_TEXT_BYTES; i++) {
        uint32_t character = 0;
        if (!fetch(walker, &character, data + i * width, width)) return -1;
        size += encode(character, to + size);
    }
    return size;
}

static int has_type(const struct python_walker *walker, uint64_t object, const char *name) {
    char found[16];
    size_t size = strlen(name) + 1;
    uint64_t type = fetch_word(walker, object + OBJECT_TYPE);
    // Byte by byte, since a shorter name may end its page.
    uint64_t text = fetch_word(walker, type + TYPE_NAME);
    for (size_t i = 0; i < size; i++)
        if (!fetch(walker, found + i, text + i, 1) || found[i] != name[i]) return 0;
    return 1;
}

// Returns the qualified name of the function with this code among a class's attributes, or 0.
static uint64_t name_in_class(const struct python_walker *walker, uint64_t code, uint64_t type) {
    const struct python_layout *layout = walker->layout;
    uint64_t dict = fetch_word(walker, type + layout->type_dict);
    uint64_t table = fetch_word(walker, dict + layout->dict_keys);
    struct {  // No header of CPython's shows this.
        uint64_t references, slots, lookup, usable, entries;
    } keys;
    if (!fetch(walker, &keys, table, sizeof keys) || keys.entries > MOST_ATTRIBUTES) return 0;
    uint64_t entry = table + sizeof keys + keys.slots * (keys.slots <= 0xff ? 1 : 2);
    for (uint64_t i = 0; i < keys.entries; i++, entry += 24) {  // A hash, a key and a value.
        uint64_t value = fetch_word(walker, entry + 16);
        if (has_type(walker, value, "classmethod") || has_type(walker, value, "property"))
            value = fetch_word(walker, value + 16);
        if (has_type(walker, value, "function") &&
            fetch_word(walker, value + layout->function_code) == code)
            return fetch_word(walker, value + layout->function_name);
    }
    return 0;
}

static uint64_t name_in_bases(const struct python_walker *walker, uint64_t code, uint64_t type) {
    uint64_t bases = fetch_word(walker, type + walker->layout->type_mro), name = 0;
    uint64_t count = fetch_word(walker, bases + OBJECT_SIZE);
    for (uint64_t i = 0; i < count && i < MOST_BASES && !name; i++)
        name = name_in_class(walker, code,
                             fetch_word(walker, bases + walker->layout->tuple_items + 8 * i));
    return name;
}

// Returns whether the object is a class: whether its type is `type` or derives from that.
static int is_class(const struct python_walker *walker, uint64_t object) {
    uint64_t type = fetch_word(walker, walker->interpreter.code_type + OBJECT_TYPE);
    uint64_t bases =
        fetch_word(walker, fetch_word(walker, object + OBJECT_TYPE) + walker->layout->type_mro);
    uint64_t count = fetch_word(walker, bases + OBJECT_SIZE);
    for (uint64_t i = 0; i < count && i < MOST_BASES; i++)
        if (fetch_word(walker, bases + walker->layout->tuple_items + 8 * i) == type) return 1;
    return 0;
}

uint64_t python_method_name(const struct python_walker *walker, uint64_t code, uint64_t receiver) {
    uint64_t name = name_in_bases(walker, code, fetch_word(walker, receiver + OBJECT_TYPE));
    return name || !is_class(walker, receiver) ? name : name_in_bases(walker, code, receiver);
}

// Before 3.11, returns which of a frame's variables is the cell that took its first argument.
static uint64_t cell_of_first_argument(const struct python_walker *walker, uint64_t frame) {
    const struct python_layout *layout = walker->layout;
    uint64_t code = fetch_word(walker, frame + layout->frame_code);
    uint64_t arguments = fetch_word(walker, code + layout->code_cell_arguments);
    uint64_t count =
        fetch_word(walker, fetch_word(walker, code + layout->code_cells) + OBJECT_SIZE);
    for (uint64_t i = 0; arguments && i < count && i < MOST_ATTRIBUTES; i++)
        if (!fetch_word(walker, arguments + 8 * i))
            return (uint32_t)fetch_word(walker, code + layout->code_local_count) + i;
    return 0;
}

uint64_t python_first_argument(const struct python_walker *walker, uint64_t frame) {
    uint64_t variables = frame + walker->layout->frame_locals,
             value = fetch_word(walker, variables);
    // An argument moves into a cell if an inner function uses it.
    if (!value && walker->layout->code_cells)
        value = fetch_word(walker, variables + 8 * cell_of_first_argument(walker, frame));
    value &= ~(uint64_t)1;  // From 3.14 on, this bit marks a borrowed reference.
    return has_type(walker, value, "cell") ? fetch_word(walker, value + CELL_CONTENT) : value;
}

uint64_t python_class_of_self(struct python_walker *walker, const struct python_details *details) {
    if (!details->is_method) return 0;
    return fetch_word(walker, python_first_argument(walker, details->frame) + OBJECT_TYPE);
}

// Turns an instruction of a code object into its key and line, and describes each key once.
#include "codes.h"

#include "objects.h"

#define CODE_BYTES 144  // They hold every field that is read.

// Mixes in an object's size and last bytes, which tell it from an earlier one at its address.
static uint64_t mix_ending(const struct python_walker *walker, uint64_t hash, uint64_t object,
                           size_t header_size) {
    uint64_t size = fetch_word(walker, object + OBJECT_SIZE), ending[3] = {0};
    if (size >= sizeof ending)
        fetch(walker, ending, object + header_size + size - sizeof ending, sizeof ending);
    else
        fetch(walker, ending, object + header_size, size);
    return mix(mix(mix(hash, object + (size << 48)), ending[0]), ending[1] + 31 * ending[2]);
}

// Returns what tells this code object from another that has had its address.
static uint64_t fingerprint(const struct python_walker *walker, uint64_t hash,
                            const uint8_t *code) {
    const struct python_layout *layout = walker->layout;
    uint64_t name = word_in(code, layout->code_name), file = word_in(code, layout->code_file);
    hash = mix(hash, int_in(code, layout->code_first_line));
    uint32_t version = layout->code_version ? int_in(code, layout->code_version) : 0;
    if (version) return mix(mix(hash, version), name + 31 * file);
    hash = mix_ending(walker, hash, name, layout->ascii_text);
    hash = mix_ending(walker, hash, file, layout->ascii_text);
    return mix_ending(walker, hash, word_in(code, layout->code_lines), BYTES_DATA);
}

// Returns the key of the draft, whose sizes and first line are set.
static uint64_t key_of_draft(const struct python_walker *walker) {
    const struct python_description *header = &walker->draft.header;
    uint64_t key = mix(header->first_line + 1, header->name_size);
    for (int i = 0; i < header->name_size + header->file_size; i++)
        key = mix(key, (uint8_t)walker->draft.texts[i]);
    return key < PYTHON_FIRST_KEY ? key + PYTHON_FIRST_KEY : key;
}

static uint64_t *described_slot(struct python_walker *walker, uint64_t key) {
    return &walker->described[key % PYTHON_CACHE_SIZE];
}

static int send_draft(struct python_walker *walker, uint64_t key) {
    struct python_description *header = &walker->draft.header;
    header->key = key;
    size_t size = sizeof *header + header->name_size + header->file_size;
    if (!walker->describe(walker->context, header, size)) return 0;
    *described_slot(walker, key) = key;
    return 1;
}

// Fills in the draft's texts, and returns whether they could be read.
static int draft(struct python_walker *walker, uint64_t name, const uint8_t *code) {
    int name_size = python_text(walker, name, walker->draft.texts);
    if (name_size < 0) return 0;
    uint64_t file = word_in(code, walker->layout->code_file);
    int file_size = python_text(walker, file, walker->draft.texts + name_size);
    uint32_t first_line = int_in(code, walker->layout->code_first_line);
    walker->draft.header = (struct python_description){0, first_line, name_size, file_size};
    return file_size >= 0;
}

static int starts_with_self(struct python_walker *walker, const uint8_t *code) {
    if (int_in(code, walker->layout->code_arguments) < 1) return 0;
    uint64_t names = word_in(code, walker->layout->code_variables);
    uint64_t first = fetch_word(walker, names + walker->layout->tuple_items);
    return python_text(walker, first, walker->draft.texts) == 4 &&
           !memcmp(walker->draft.texts, "self", 4);
}

// Returns whether this `str` is the drafted name with a prefix. A decorator may have renamed it.
static int qualifies_draft(struct python_walker *walker, uint64_t name) {
    char *text = walker->draft.texts + 2 * PYTHON_MAX_TEXT_BYTES;
    int size = walker->draft.header.name_size, prefix = python_text(walker, name, text) - size;
    return prefix > 0 && text[prefix - 1] == '.' &&
           !memcmp(text + prefix, walker->draft.texts, size);
}

// Describes the drafted code. Before 3.11 the key stays that of the plain name, since the class
// cannot always be found.
static int describe(struct python_walker *walker, uint64_t key, uint64_t address,
                    const uint8_t *code, uint64_t frame) {
    const struct python_layout *layout = walker->layout;
    if (layout->function_name && int_in(code, layout->code_arguments) > 0) {
        uint64_t name = python_method_name(walker, address, python_first_argument(walker, frame));
        if (qualifies_draft(walker, name) && !draft(walker, name, code)) return 0;
    }
    return send_draft(walker, key);
}

int python_place(struct python_walker *walker, uint64_t frame, uint64_t address,
                 uint64_t instruction, struct python_place *found) {
    const struct python_layout *layout = walker->layout;
    uint64_t room[CODE_BYTES / 8];
    const uint8_t *code = view(walker, room, address, CODE_BYTES);
    if (!code || word_in(code, OBJECT_TYPE) != walker->interpreter.code_type) return 0;
    int64_t offset = (int32_t)instruction * (int64_t)(walker->interpreter.version == 10 ? 2 : 1);
    if (layout->code_instructions) {
        offset = instruction - (address + layout->code_instructions);
        if (offset < -2 || offset / 2 > (int64_t)word_in(code, OBJECT_SIZE)) return 0;
    }
    uint64_t hash = mix(address, (uint64_t)offset << 40);
    struct python_place *place = &walker->places[(hash >> 20) % PYTHON_CACHE_SIZE];
    found->fingerprint = fingerprint(walker, hash, code);
    if (place->fingerprint == found->fingerprint) {
        *found = *place;
        return 1;
    }
    found->is_method = starts_with_self(walker, code);
    // From 3.13 on, such a frame stands between a class's caller and its __init__.
    found->is_internal = !int_in(code, layout->code_first_line) &&
                         word_in(code, layout->code_name) == word_in(code, layout->code_file);
    found->line = python_line(walker, code, offset);
    if (!draft(walker, word_in(code, layout->code_name), code)) return 0;
    uint64_t key = found->key = key_of_draft(walker);
    if (*described_slot(walker, key) == key || describe(walker, key, address, code, frame))
        *place = *found;
    return 1;
}

uint64_t python_class_key(struct python_walker *walker, uint64_t class_address) {
    uint64_t name = fetch_word(walker, class_address + TYPE_NAME);
    uint16_t size = 0;
    char *text = walker->draft.texts;
    while (size < PYTHON_MAX_TEXT_BYTES && fetch(walker, text + size, name + size, 1) && text[size])
        size++;
    if (!size) return 0;
    walker->draft.header = (struct python_description){.name_size = size};
    uint64_t key = key_of_draft(walker);
    if (*described_slot(walker, key) != key) send_draft(walker, key);
    return key;
}

// Reads the unwind tables of loaded files. The DWARF standard and the LSB define their format.
#include "eh_frame.h"

#include <string.h>

#if defined(__x86_64__)
static const uint8_t dwarf_numbers[FOLLOWED_COUNT] = {7, 6, 3, 16};
#else
static const uint8_t dwarf_numbers[FOLLOWED_COUNT] = {31, 29, 19, 30};
#endif

#define NOT_FOLLOWED FOLLOWED_COUNT
#define MOST_REMEMBERED 8

enum { PC_RELATIVE = 0x10, RELATIVE_BITS = 0x70, INDEX_ENCODING = 0x3b };
enum { OP_DEREF = 0x06, OP_BREG0 = 0x70 };
enum instruction {
    CFA_NOP,
    CFA_SET_LOC,
    CFA_ADVANCE_LOC1,
    CFA_ADVANCE_LOC2,
    CFA_ADVANCE_LOC4,
    CFA_OFFSET_EXTENDED,
    CFA_RESTORE_EXTENDED,
    CFA_UNDEFINED,
    CFA_SAME_VALUE,
    CFA_REGISTER,
    CFA_REMEMBER_STATE,
    CFA_RESTORE_STATE,
    CFA_DEF_CFA,
    CFA_DEF_CFA_REGISTER,
    CFA_DEF_CFA_OFFSET,
    CFA_DEF_CFA_EXPRESSION,
    CFA_EXPRESSION,
    CFA_OFFSET_EXTENDED_SF,
    CFA_DEF_CFA_SF,
    CFA_DEF_CFA_OFFSET_SF,
    CFA_VAL_OFFSET,
    CFA_VAL_OFFSET_SF,
    CFA_VAL_EXPRESSION,
    CFA_NEGATE_RA_STATE = 0x2d,
    CFA_GNU_ARGS_SIZE,
    // These three have an operand in their low six bits.
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

// Once it has failed, it is at its end, and gives zeros.
struct reader {
    const uint8_t *at, *end;
    int has_failed;
};

// What a CIE says of all its functions.
struct common {
    uint64_t code_factor, data_factor;
    uint8_t encoding, has_data, is_signal;
    struct reader instructions;
};

struct row {
    uint64_t cfa_offset, offsets[FOLLOWED_COUNT + 1];
    uint8_t cfa_register, is_cfa_in_memory, is_outermost, places[FOLLOWED_COUNT + 1];
};

static uint64_t fail(struct reader *reader) {
    reader->at = reader->end, reader->has_failed = 1;
    return 0;
}

// Returns a reader of the next `size` bytes, and moves past them.
static struct reader take(struct reader *reader, uint64_t size) {
    struct reader part = {reader->at, reader->at, 1};
    if (reader->has_failed || size > (size_t)(reader->end - reader->at)) return fail(reader), part;
    return (struct reader){part.at, reader->at += size, 0};
}

static uint64_t fixed(struct reader *reader, size_t size) {
    uint64_t value = 0;
    struct reader part = take(reader, size);
    if (!part.has_failed) memcpy(&value, part.at, size);
    return value;
}

static uint64_t leb128(struct reader *reader, int is_signed) {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint64_t byte = fixed(reader, 1);
        value |= (byte & 0x7f) << shift;
        if (byte & 0x80) continue;
        return is_signed && byte & 0x40 && shift < 57 ? value | ~0ull << (shift + 7) : value;
    }
    return fail(reader);
}

static uint64_t uleb(struct reader *reader) { return leb128(reader, 0); }
static uint64_t sleb(struct reader *reader) { return leb128(reader, 1); }

static uint64_t encoded(struct reader *reader, uint8_t encoding) {
    uint64_t base = (encoding & RELATIVE_BITS) == PC_RELATIVE ? (uintptr_t)reader->at : 0;
    switch (encoding & 0x0f) {
    case 0x0:
    case 0x4:
    case 0xc: return base + fixed(reader, 8);
    case 0x1: return base + uleb(reader);
    case 0x2: return base + fixed(reader, 2);
    case 0x3: return base + fixed(reader, 4);
    case 0x9: return base + sleb(reader);
    case 0xa: return base + (int16_t)fixed(reader, 2);
    case 0xb: return base + (int32_t)fixed(reader, 4);
    default: return fail(reader);
    }
}

// Returns a reader from `address` to the end of the segment.
static struct reader from(struct reader segment, uintptr_t address) {
    take(&segment, address - (uintptr_t)segment.at);
    return segment;
}

// Returns the content of the CIE or FDE at `address`.
static struct reader entry_at(struct reader segment, uintptr_t address) {
    struct reader reader = from(segment, address);
    return take(&reader, fixed(&reader, 4));
}

// Returns the address of the last FDE that starts no later than `address`, or 0.
static uintptr_t search(struct reader segment, uintptr_t index, uintptr_t address) {
    struct reader reader = from(segment, index);
    uint32_t header = fixed(&reader, 4);  // The version, and three encodings.
    encoded(&reader, header >> 8);
    uint32_t count = encoded(&reader, header >> 16);
    struct reader table = take(&reader, count * 8ull);
    if (table.has_failed || (uint8_t)header != 1 || header >> 24 != INDEX_ENCODING) return 0;
    uintptr_t found = 0;
    for (size_t low = 0, high = count; low < high;) {
        size_t middle = (low + high) / 2;
        int32_t pair[2];
        memcpy(pair, table.at + middle * sizeof pair, sizeof pair);
        if (index + pair[0] <= address)
            found = index + pair[1], low = middle + 1;
        else
            high = middle;
    }
    return found;
}

static struct common read_common(struct reader reader) {
    struct common common = {0};
    uint64_t id = fixed(&reader, 4), version = fixed(&reader, 1);
    struct reader letters = reader;
    while (fixed(&reader, 1)) {
    }
    common.code_factor = uleb(&reader), common.data_factor = sleb(&reader);
    uint64_t return_column = version == 1 ? fixed(&reader, 1) : uleb(&reader);
    char letter = fixed(&letters, 1);
    common.has_data = letter == 'z';
    if (id || version > 3 || return_column != dwarf_numbers[RETURN_ADDRESS]) fail(&reader);
    if (letter && !common.has_data) fail(&reader);
    struct reader data = take(&reader, common.has_data ? uleb(&reader) : 0);
    while (letter && (letter = fixed(&letters, 1))) {
        if (letter == 'R') common.encoding = fixed(&data, 1);
        if (letter == 'P') encoded(&data, fixed(&data, 1));
        if (letter == 'L') fixed(&data, 1);
        if (letter == 'S') common.is_signal = 1;
    }
    if (data.has_failed) fail(&reader);
    common.instructions = reader;
    return common;
}

static int followed(uint64_t dwarf_number) {
    int number = 0;
    while (number < NOT_FOLLOWED && dwarf_numbers[number] != dwarf_number) number++;
    return number;
}

static void save(struct row *row, int number, enum place place, uint64_t offset) {
    row->places[number] = place, row->offsets[number] = offset;
    if (number == RETURN_ADDRESS) row->is_outermost = 0;
}

// Of all expressions, only those of a realigned stack are read: a register plus an offset, and for
// the CFA perhaps what is stored there.
static void define_cfa(struct row *row, struct reader expression) {
    row->cfa_register = followed(fixed(&expression, 1) - OP_BREG0);
    row->cfa_offset = sleb(&expression);
    row->is_cfa_in_memory = expression.at < expression.end;
    if (row->is_cfa_in_memory && fixed(&expression, 1) != OP_DEREF) fail(&expression);
    if (expression.has_failed || expression.at < expression.end) row->cfa_register = NOT_FOLLOWED;
}

static void save_by_expression(struct row *row, int number, struct reader expression) {
    int is_read = followed(fixed(&expression, 1) - OP_BREG0) == FRAME_POINTER;
    uint64_t offset = sleb(&expression);
    is_read = is_read && !expression.has_failed && expression.at == expression.end;
    save(row, number, is_read ? AT_FRAME_POINTER : LOST, offset);
}

// Changes `row` by the instructions up to the code at `distance` from the function's start. `first`
// is the row that the CIE made. Returns whether all could be read.
static int run(struct reader code, const struct common *common, const struct row *first,
               uint64_t distance, struct row *row) {
    struct row remembered[MOST_REMEMBERED];
    int depth = 0, number;
    uint64_t reached = 0, factor = common->data_factor;
    while (code.at < code.end && reached <= distance) {
        uint8_t byte = fixed(&code, 1), low = byte & 0x3f, kind = byte & 0xc0 ?: byte;
        switch (kind) {
        case CFA_NOP:
        case CFA_NEGATE_RA_STATE: break;
        case CFA_GNU_ARGS_SIZE: uleb(&code); break;
        case CFA_ADVANCE_LOC: reached += low * common->code_factor; break;
        case CFA_ADVANCE_LOC1:
        case CFA_ADVANCE_LOC2:
        case CFA_ADVANCE_LOC4:
            reached += fixed(&code, 1 << (kind - CFA_ADVANCE_LOC1)) * common->code_factor;
            break;
        case CFA_OFFSET:
        case CFA_OFFSET_EXTENDED:
        case CFA_OFFSET_EXTENDED_SF:
            number = followed(kind == CFA_OFFSET ? low : uleb(&code));
            save(row, number, AT_CFA, leb128(&code, kind == CFA_OFFSET_EXTENDED_SF) * factor);
            break;
        case CFA_RESTORE:
        case CFA_RESTORE_EXTENDED:
            number = followed(kind == CFA_RESTORE ? low : uleb(&code));
            save(row, number, first->places[number], first->offsets[number]);
            break;
        case CFA_UNDEFINED:
            save(row, number = followed(uleb(&code)), LOST, 0);
            if (number == RETURN_ADDRESS) row->is_outermost = 1;
            break;
        case CFA_SAME_VALUE: save(row, followed(uleb(&code)), UNCHANGED, 0); break;
        case CFA_REGISTER:
        case CFA_VAL_OFFSET:
        case CFA_VAL_OFFSET_SF:
        case CFA_VAL_EXPRESSION:
            save(row, followed(uleb(&code)), LOST, 0);
            uint64_t operand = uleb(&code);
            if (kind == CFA_VAL_EXPRESSION) take(&code, operand);
            break;
        case CFA_EXPRESSION:
            number = followed(uleb(&code));
            save_by_expression(row, number, take(&code, uleb(&code)));
            break;
        case CFA_REMEMBER_STATE:
            if (depth == MOST_REMEMBERED) return 0;
            remembered[depth++] = *row;
            break;
        case CFA_RESTORE_STATE:
            if (!depth) return 0;
            *row = remembered[--depth];
            break;
        case CFA_DEF_CFA:
        case CFA_DEF_CFA_SF:
        case CFA_DEF_CFA_REGISTER:
            row->cfa_register = followed(uleb(&code)), row->is_cfa_in_memory = 0;
            if (kind == CFA_DEF_CFA) row->cfa_offset = uleb(&code);
            if (kind == CFA_DEF_CFA_SF) row->cfa_offset = sleb(&code) * factor;
            break;
        case CFA_DEF_CFA_OFFSET: row->cfa_offset = uleb(&code); break;
        case CFA_DEF_CFA_OFFSET_SF: row->cfa_offset = sleb(&code) * factor; break;
        case CFA_DEF_CFA_EXPRESSION: define_cfa(row, take(&code, uleb(&code))); break;
        default: return 0;
        }
    }
    return !code.has_failed;
}

static int is_small(uint64_t offset) { return (int64_t)offset == (int32_t)offset; }

static void pack(const struct row *row, struct rule *rule) {
    // A frame that restores the stack pointer in a way of its own has switched stacks.
    if (row->cfa_register >= RETURN_ADDRESS || row->places[STACK_POINTER] != UNCHANGED) return;
    if (!is_small(row->cfa_offset)) return;
    rule->kind = RULE_TABLE, rule->cfa_offset = row->cfa_offset;
    rule->cfa_register = row->cfa_register, rule->is_cfa_in_memory = row->is_cfa_in_memory;
    for (int number = FRAME_POINTER; number < FOLLOWED_COUNT; number++) {
        rule->places[number] = is_small(row->offsets[number]) ? row->places[number] : LOST;
        OFFSET_OF(rule, number) = row->offsets[number];
    }
}

void eh_frame_rule(const uint8_t *index, const uint8_t *segment, size_t size, uintptr_t address,
                   struct rule *rule) {
    struct reader whole = {segment, segment + size, 0};
    struct reader entry = entry_at(whole, search(whole, (uintptr_t)index, address));
    uintptr_t place = (uintptr_t)entry.at;
    struct common common = read_common(entry_at(whole, place - fixed(&entry, 4)));
    uint64_t distance = address - encoded(&entry, common.encoding);
    if (distance >= encoded(&entry, common.encoding & 0x0f)) return;
    if (common.has_data) take(&entry, uleb(&entry));
    if (entry.has_failed || common.instructions.has_failed) return;
    if (common.is_signal) {
        rule->kind = RULE_SIGNAL;
        return;
    }
    struct row empty = {.cfa_register = NOT_FOLLOWED}, first = empty;
    if (!run(common.instructions, &common, &empty, UINT64_MAX, &first)) return;
    struct row row = first;
    if (!run(entry, &common, &first, distance, &row)) return;
    if (row.is_outermost)
        rule->kind = RULE_OUTERMOST;
    else
        pack(&row, rule);
}

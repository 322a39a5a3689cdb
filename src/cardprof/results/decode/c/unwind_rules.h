// Finds the rule of an address, and says what it shows. Python is asked once for each location.
#pragma once
#include "sites.h"

#define NO_REGISTER 255

struct architecture {
    uint8_t frame_pointer, stack_pointer, return_address, program_counter;
    uint64_t address_mask;            // Removes arm64's pointer authentication code.
    uint8_t dwarf_number[REGISTERS];  // By perf's register number.
};

extern const struct architecture architectures[];

// Why Python is asked about a location. The first two are the values of `is_return`.
enum question { INTERRUPTED, BEFORE_RETURN_ADDRESS, WITHOUT_FRAME_POINTER };

// Returns the number of a location's rule. A rule moves when the next is added.
uint32_t ask_for_rule(struct decoder *decoder, uint32_t module, uint64_t offset, int question);

// Returns the rule of a frame. The address of a caller is the byte before its return address.
ALWAYS_INLINE const struct rule *rule_at(struct decoder *decoder, uint32_t space, uint64_t address,
                                         int is_return) {
    struct unwinding *unwinding = &decoder->unwinding;
    size_t location = site_at(decoder, space, address).location, slot = 2 * location + is_return;
    REACH(unwinding->rule_of_location, slot);
    if (!unwinding->rule_of_location.at[slot]) {
        const uint64_t *key = decoder->locations.keys.at + 2 * location;
        unwinding->rule_of_location.at[slot] = ask_for_rule(decoder, key[0], key[1], is_return);
    }
    return &decoder->rules.at[unwinding->rule_of_location.at[slot]];
}

// Returns what stands before an address that may be no frame's. It makes no location of it.
enum call_kind call_before(struct decoder *decoder, uint32_t space, uint64_t address);

// Returns where a rule has the caller's value of a register, or NULL if it is unchanged.
const struct save *save_of(const struct rule *rule, unsigned number);

int is_outermost(const struct architecture *cpu, const struct rule *rule);

// Returns whether the rule shows that the frame pointer is not this frame's own.
int lacks_frame_pointer(const struct architecture *cpu, const struct rule *rule);

// Reads the unwind tables of loaded files.
#pragma once
#include <stddef.h>

#include "rule.h"

// Fills in the rule for the instruction at `address`, or leaves its kind unknown. `index` is the
// file's .eh_frame_hdr. Nothing is read outside the `size` bytes at `segment`.
void eh_frame_rule(const uint8_t *index, const uint8_t *segment, size_t size, uintptr_t address,
                   struct rule *rule);

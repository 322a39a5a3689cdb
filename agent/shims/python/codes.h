#pragma once
#include "frames.h"

// Looks up the instruction that `frame` runs in the code object at `address`. `instruction` is the
// frame's own field for it. Returns 0 if that is no code object, or no instruction of it.
int python_place(struct python_walker *walker, uint64_t frame, uint64_t address,
                 uint64_t instruction, struct python_place *found);

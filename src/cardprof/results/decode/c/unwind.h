// Walks a sampled stack with the rules that symbols/unwind/rules.py reads from the binaries.
#pragma once
#include "sample.h"

// Appends the user frames, innermost first. Returns whether it reached the outermost.
int unwind(struct decoder *decoder, const struct sample *sample, uint32_t space,
           struct frame *frames, uint32_t *count);

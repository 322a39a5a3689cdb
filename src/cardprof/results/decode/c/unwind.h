// Finds a sample's frames, with the rules that symbols/unwind/ reads from the binaries.
#pragma once
#include "sample.h"

// Lists the frames, innermost first, and fills the decoder's `frame_tops`. Returns whether the
// outermost is among them. A frame in GAP_SPACE marks where callers may be missing; it is never
// the first or the last.
int frames_of(struct decoder *decoder, const struct sample *sample, uint32_t process,
              struct frame *frames, uint32_t *count, int *has_gap);

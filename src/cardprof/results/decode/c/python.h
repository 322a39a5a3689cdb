// Merges a sample's Python frames into its native ones.
#pragma once
#include "decoder.h"

// A Python frame's address is its key, and this is its space.
#define PYTHON_SPACE ((1u << 29) - 1)

static inline int is_python(struct frame frame) { return frame.space == PYTHON_SPACE; }

uint32_t python_location(struct decoder *decoder, struct frame frame);

// Adds the frames of the record's trailer, if it has one, and folds the interpreter's own frames.
// Without a trailer, it marks a stack that should have had one.
// `frames` are those that frames_of() has just listed. Returns whether they are still whole.
int merge_python_frames(struct decoder *decoder, const uint8_t *record, uint32_t space,
                        struct frame *frames, uint32_t *count, int is_whole);

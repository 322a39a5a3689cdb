#pragma once
#include <stddef.h>

// Calls `found` once for each file that the source includes, directly or not, and that can be read.
// It reads directives without running the preprocessor: a file in a skipped #if counts too, and one
// that a macro names does not.
typedef void include_found(void *context, const char *path, const char *content, size_t size);
void find_includes(const char *source, const char *options, include_found *found, void *context);

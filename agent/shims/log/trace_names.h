// Numbers the texts that a trace log's records refer to.
#pragma once
#include "trace_log.h"

struct name {
    struct name *next;
    void *handles[3];  // For the shim: what it has made under this name.
    text_id id;
    uint32_t size;
    char text[];
};

// Returns the one entry for this text, which lasts for ever, or NULL for no text or no memory.
// It reads at most `most` bytes, and shortens what is longer than TRACE_MAX_NAME_BYTES.
struct name *name_entry(const char *text, size_t most);
text_id name_id(const char *text);

// Returns a new number for content that is used once, and so is not remembered. 0 if it is lost.
text_id text_once(const void *data, size_t size);

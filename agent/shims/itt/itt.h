// What the files of the ITT collector share. Each provides a list of the client's functions.
#pragma once
#include "itt_abi.h"
#include "log/trace_names.h"

struct provided {
    const char *name;  // Without "__itt_". NULL ends the list.
    void *function;
};

extern const struct provided itt_handles[], itt_spans[], itt_counters[];

// Indexes of a name's `handles`.
enum { HANDLE_DOMAIN, HANDLE_STRING, HANDLE_COUNTERS };

// A client's own handles are numbered at their first use.
static inline text_id domain_id(struct itt_domain *domain) {
    return !domain ? 0 : domain->extra1 ? domain->extra1 : (domain->extra1 = name_id(domain->name));
}

static inline text_id string_id(struct itt_string *string) {
    return !string ? 0 : string->extra1 ? string->extra1 : (string->extra1 = name_id(string->text));
}

int domain_is_traced(const char *name);

// Returns a client's timestamp as CLOCK_MONOTONIC.
uint64_t clock_time_ns(const struct itt_clock *clock, uint64_t timestamp);

// Widens one value to 64 bits, and says how to read them.
enum counter_type widen(enum itt_type type, const void *values, size_t index, uint64_t *bits);

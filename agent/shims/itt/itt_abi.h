// What tracing needs of the ITT interface, beyond intel_abi.h.
// tests/programs/itt_abi_check.c compares it with the real header and library.
#pragma once
#include "intel_abi.h"

struct itt_id {
    unsigned long long parts[3];
};

enum itt_type {
    ITT_UNKNOWN,
    ITT_U64,
    ITT_S64,
    ITT_U32,
    ITT_S32,
    ITT_U16,
    ITT_S16,
    ITT_FLOAT,
    ITT_DOUBLE
};
enum { ITT_SCOPE_TASK = 4, ITT_COLLECT_HOST = 1, ITT_COLLECT_OFFLOAD = 2 };

struct itt_counter {
    const char *name;
    void *wide_name;
    const char *domain;
    void *wide_domain;
    int type;
    long index;
    int extra1;
    void *extra2;  // A client leaves it uninitialised.
    struct itt_counter *next;
};

struct itt_clock_info {
    unsigned long long frequency, base;
};

struct itt_clock {
    struct itt_clock_info info;
    void (*read)(struct itt_clock_info *, void *);
    void *data;
    int extra1;
    void *extra2;
    struct itt_clock *next;
};

// The handles that a client made by itself, before it loaded the collector.
struct itt_client_handles {
    struct itt_client start;
    void *next_client, *threads;
    struct itt_domain *domains;
    struct itt_string *strings;
    int state;
    struct itt_counter *counters;  // Only in clients that have __itt_counter_create_typed.
};

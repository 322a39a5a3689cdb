// ITT's counters. Each record carries the whole new value, so a dropped one spoils no later one.
#include <stdlib.h>
#include <string.h>

#include "itt.h"

struct counter {
    struct itt_counter handle;  // For a client that has none of its own.
    struct counter *same_name;
    text_id name, domain;
    enum counter_type read_as;
    union {
        uint64_t bits;
        double real;
    } value;
};

// A change takes its time under the lock too, so that the last value by time is the true one.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

enum counter_type widen(enum itt_type type, const void *values, size_t index, uint64_t *bits) {
    double real;
    switch (type) {
    case ITT_S64: return *bits = ((const int64_t *)values)[index], COUNTER_SIGNED;
    case ITT_S32: return *bits = ((const int32_t *)values)[index], COUNTER_SIGNED;
    case ITT_S16: return *bits = ((const int16_t *)values)[index], COUNTER_SIGNED;
    case ITT_U32: return *bits = ((const uint32_t *)values)[index], COUNTER_UNSIGNED;
    case ITT_U16: return *bits = ((const uint16_t *)values)[index], COUNTER_UNSIGNED;
    case ITT_FLOAT: real = ((const float *)values)[index]; break;
    case ITT_DOUBLE: real = ((const double *)values)[index]; break;
    default: return *bits = ((const uint64_t *)values)[index], COUNTER_UNSIGNED;
    }
    memcpy(bits, &real, sizeof real);
    return COUNTER_REAL;
}

static struct itt_counter *create_typed(const char *text, const char *domain_text,
                                        enum itt_type type) {
    struct name *name = name_entry(text, SIZE_MAX);
    if (!name) return trace_misuse(), NULL;
    text_id domain = name_id(domain_text);
    pthread_mutex_lock(&lock);
    struct counter *counter = name->handles[HANDLE_COUNTERS];
    while (counter && (counter->domain != domain || counter->handle.type != (int)type))
        counter = counter->same_name;
    if (!counter && (counter = calloc(1, sizeof *counter))) {
        counter->handle = (struct itt_counter){.name = name->text, .type = type, .extra2 = counter};
        counter->name = name->id, counter->domain = domain;
        counter->read_as = widen(type, &(uint64_t){0}, 0, &counter->value.bits);
        counter->same_name = name->handles[HANDLE_COUNTERS];
        name->handles[HANDLE_COUNTERS] = counter;
    }
    pthread_mutex_unlock(&lock);
    return (struct itt_counter *)counter;
}

static struct itt_counter *create(const char *name, const char *domain) {
    return create_typed(name, domain, ITT_U64);
}

static struct itt_counter *create_v3(const struct itt_domain *domain, const char *name,
                                     enum itt_type type) {
    return create_typed(name, domain ? domain->name : NULL, type);
}

// Returns with the lock held, unless it returns NULL.
static struct counter *take(struct itt_counter *handle) {
    if (!handle) return trace_misuse(), NULL;
    if (!handle->extra2) handle->extra2 = create_typed(handle->name, handle->domain, handle->type);
    if (handle->extra2) pthread_mutex_lock(&lock);
    return handle->extra2;
}

static void give(struct counter *counter, enum counter_type type, uint64_t time_ns) {
    struct trace_event event = {
        EVENT_COUNTER, type, 0, counter->name, time_ns, counter->value.bits, counter->domain, 0};
    pthread_mutex_unlock(&lock);
    if (trace_is_on()) trace_event(event);
}

static void set_ex(struct itt_counter *handle, const struct itt_clock *clock, uint64_t time,
                   const void *value) {
    struct counter *counter = take(value ? handle : NULL);
    if (!counter) return;
    widen(counter->handle.type, value, 0, &counter->value.bits);
    give(counter, counter->read_as, clock_time_ns(clock, time));
}

static void set(struct itt_counter *handle, const void *value) {
    set_ex(handle, NULL, UINT64_MAX, value);
}

static void add(struct itt_counter *handle, uint64_t amount, int sign) {
    struct counter *counter = take(handle);
    if (!counter) return;
    if (counter->read_as == COUNTER_REAL)
        counter->value.real += (double)amount * sign;
    else
        counter->value.bits += amount * sign;
    give(counter, counter->read_as, monotonic_ns());
}

static void destroy(struct itt_counter *handle) {
    struct counter *counter = take(handle);
    if (!counter) return;
    counter->value.bits = 0;
    give(counter, COUNTER_DESTROYED, monotonic_ns());
}

static void inc(struct itt_counter *handle) { add(handle, 1, 1); }
static void dec(struct itt_counter *handle) { add(handle, 1, -1); }
static void inc_by(struct itt_counter *handle, uint64_t amount) { add(handle, amount, 1); }
static void dec_by(struct itt_counter *handle, uint64_t amount) { add(handle, amount, -1); }

static void add_named(struct itt_domain *domain, struct itt_string *name, uint64_t amount,
                      int sign) {
    struct itt_counter *handle = create_v3(domain, name ? name->text : NULL, ITT_U64);
    if (handle) add(handle, amount, sign);
}
static void inc_named(struct itt_domain *domain, struct itt_string *name) {
    add_named(domain, name, 1, 1);
}
static void dec_named(struct itt_domain *domain, struct itt_string *name) {
    add_named(domain, name, 1, -1);
}
static void inc_named_by(struct itt_domain *domain, struct itt_string *name, uint64_t amount) {
    add_named(domain, name, amount, 1);
}
static void dec_named_by(struct itt_domain *domain, struct itt_string *name, uint64_t amount) {
    add_named(domain, name, amount, -1);
}

const struct provided itt_counters[] = {
    {"counter_create", create},
    {"counter_create_typed", create_typed},
    {"counter_create_v3", create_v3},
    {"counter_destroy", destroy},
    {"counter_set_value", set},
    {"counter_set_value_v3", set},
    {"counter_set_value_ex", set_ex},
    {"counter_inc", inc},
    {"counter_dec", dec},
    {"counter_inc_delta", inc_by},
    {"counter_dec_delta", dec_by},
    {"counter_inc_v3", inc_named},
    {"counter_dec_v3", dec_named},
    {"counter_inc_delta_v3", inc_named_by},
    {"counter_dec_delta_v3", dec_named_by},
    {NULL, NULL},
};

static void after_fork_in_child(void) { pthread_mutex_init(&lock, NULL); }
__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

// ITT's domains, strings and clocks, and the calls that concern a whole thread or session.
#include <stdlib.h>
#include <string.h>

#include "itt.h"
#include "log/capture.h"

// TBB sends a task for each piece of work as soon as any collector is loaded, which would slow
// down every profile of a program that uses it.
int domain_is_traced(const char *name) {
    int is_tbbs = name && !strncmp(name, "tbb", 3) && (!name[3] || name[3] == '.');
    return trace_is_possible() && (!is_tbbs || getenv("CARDPROF_TBB_TASKS"));
}

static void *handle_of(struct name *name, int kind, const void *model, size_t size) {
    void *known = __atomic_load_n(&name->handles[kind], __ATOMIC_ACQUIRE), *made;
    if (known || !(made = malloc(size))) return known;
    memcpy(made, model, size);
    if (__atomic_compare_exchange_n(&name->handles[kind], &known, made, 0, __ATOMIC_RELEASE,
                                    __ATOMIC_ACQUIRE))
        return made;
    free(made);
    return known;
}

// Clients such as TBB write through these handles unchecked, so neither kind is ever NULL.
static struct itt_domain *domain_create(const char *text) {
    static struct itt_domain unrecorded = {.name = ""};
    struct name *name = name_entry(text, SIZE_MAX);
    if (!name) return trace_misuse(), &unrecorded;
    struct itt_domain model = {
        .enabled = domain_is_traced(text), .name = name->text, .extra1 = name->id};
    return handle_of(name, HANDLE_DOMAIN, &model, sizeof model) ?: &unrecorded;
}

static struct itt_string *string_create(const char *text) {
    static struct itt_string unrecorded = {.text = ""};
    if (!trace_is_possible()) return &unrecorded;  // It would gather names for nobody.
    struct name *name = name_entry(text, SIZE_MAX);
    if (!name) return trace_misuse(), &unrecorded;
    struct itt_string model = {.text = name->text, .extra1 = name->id};
    return handle_of(name, HANDLE_STRING, &model, sizeof model) ?: &unrecorded;
}

struct clock {
    struct itt_clock client;
    uint64_t base_ns;
};
static struct itt_clock *clocks;

static void clock_read(struct itt_clock *clock) {
    clock->read(&clock->info, clock->data);
    ((struct clock *)clock)->base_ns = monotonic_ns();
}

static struct itt_clock *clock_create(void (*read)(struct itt_clock_info *, void *), void *data) {
    struct itt_clock *clock = read ? calloc(1, sizeof(struct clock)) : NULL;
    if (!clock) return trace_misuse(), NULL;
    clock->read = read, clock->data = data;
    clock_read(clock);
    while (!__atomic_compare_exchange_n(&clocks, &clock->next, clock, 0, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
    return clock;
}

static void clocks_reset(void) {
    for (struct itt_clock *clock = __atomic_load_n(&clocks, __ATOMIC_ACQUIRE); clock;
         clock = clock->next)
        clock_read(clock);
}

uint64_t clock_time_ns(const struct itt_clock *clock, uint64_t timestamp) {
    if (timestamp == UINT64_MAX) return monotonic_ns();  // __itt_timestamp_none
    if (!clock) return timestamp;
    // A 128-bit division would link the compiler's runtime, and export all of it from a bundle's shim.
    int64_t ticks = timestamp - clock->info.base, frequency = clock->info.frequency & INT64_MAX;
    if (!frequency) return trace_misuse(), monotonic_ns();
    uint64_t whole_ns = (uint64_t)(ticks / frequency) * 1000000000;
    return ((const struct clock *)clock)->base_ns + whole_ns + (int64_t)(ticks % frequency * 1e9 / frequency);
}

static uint64_t timestamp(void) { return monotonic_ns(); }

static int name_thread_within(const char *text, int length) {
    struct name *name = name_entry(text, length > 0 ? (size_t)length : SIZE_MAX);
    if (!name) return trace_misuse(), 0;
    trace_event(
        (struct trace_event){EVENT_THREAD_NAME, .name = name->id, .monotonic_ns = monotonic_ns()});
    return 0;
}

static void name_thread(const char *text) { name_thread_within(text, 0); }

static void control(enum event_kind kind, int scope) {
    capture_control(kind, scope & (ITT_COLLECT_HOST | ITT_COLLECT_OFFLOAD));
}

static void pause_scoped(int scope) { control(EVENT_PAUSE, scope); }
static void resume_scoped(int scope) { control(EVENT_RESUME, scope); }
static void pause_all(void) { control(EVENT_PAUSE, -1); }
static void resume_all(void) { control(EVENT_RESUME, -1); }
static void detach(void) { control(EVENT_DETACH, -1); }

const struct provided itt_handles[] = {
    {"domain_create", domain_create},
    {"string_handle_create", string_create},
    {"clock_domain_create", clock_create},
    {"clock_domain_reset", clocks_reset},
    {"get_timestamp", timestamp},
    {"thread_set_name", name_thread},
    {"thr_name_set", name_thread_within},
    {"pause", pause_all},
    {"resume", resume_all},
    {"pause_scoped", pause_scoped},
    {"resume_scoped", resume_scoped},
    {"detach", detach},
    {NULL, NULL},
};

// ITT's tasks, regions, frames, events and markers, and the metadata that they carry.
// A span is a begin and an end with one key. The host pairs them, so a crash loses no begin.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "itt.h"
#include "log/capture.h"

#define MAX_DEPTH 4096
#define MOST_CAPTURING 256  // Overlapped tasks that are capture ranges, at one time.
#define NOW UINT64_MAX      // __itt_timestamp_none. The clock is read only if the time is logged.

typedef struct itt_domain *Domain;
typedef struct itt_string *String;
typedef struct itt_id Id;
typedef const struct itt_clock *Clock;

struct open_task {
    uint64_t key, id;
    text_id domain;
    uint32_t capture;  // What capture_begin returned, if it is a capture range.
};

static __thread struct stack {
    struct open_task *tasks;
    uint32_t depth, room, too_deep, inherited;
    uint64_t last_key;
} stack;
static pthread_key_t thread_end;

static uint64_t key_of(enum span_type type, uint64_t owner, const Id *id) {
    uint64_t key = owner << 8 | type;
    for (int i = 0; i < 3; i++) {
        key = (key ^ key >> 29) * 0x9e3779b97f4a7c15ull;
        key += id ? id->parts[i] : 0;
    }
    return key | 1ull << 63;  // Apart from nested tasks' keys, and from 0.
}

static int is_null(const Id *id) { return !(id->parts[0] | id->parts[1] | id->parts[2]); }

static void emit(enum event_kind kind, enum span_type type, text_id domain, text_id name,
                 uint64_t key, uint64_t time_ns) {
    if (!trace_is_on()) return;
    if (time_ns == NOW) time_ns = monotonic_ns();
    trace_event((struct trace_event){kind, type, 0, name, time_ns, key, domain, 0});
}

// Begins a capture range if tasks of this name are such, and returns 0 if they are not.
static inline uint32_t capture_if_named(String name) {
    const char *wanted = name && name->text ? capture_name() : NULL;
    return wanted && !strcmp(wanted, name->text) ? capture_begin() : 0;
}

// The overlapped tasks that are capture ranges. A free entry has no key.
static struct capturing {
    uint64_t key;
    uint32_t capture;
} capturing[MOST_CAPTURING];
static uint32_t capturing_count;

static void remember_capture(uint64_t key, uint32_t capture) {
    for (struct capturing *entry = capturing; entry < capturing + MOST_CAPTURING; entry++) {
        if (!__atomic_compare_exchange_n(&entry->key, &(uint64_t){0}, key, 0, __ATOMIC_SEQ_CST,
                                         __ATOMIC_SEQ_CST))
            continue;
        entry->capture = capture;
        __atomic_add_fetch(&capturing_count, 1, __ATOMIC_SEQ_CST);
        return;
    }
    capture_end(capture), trace_misuse();
}

static void end_any_capture(uint64_t key) {
    if (!__atomic_load_n(&capturing_count, __ATOMIC_SEQ_CST)) return;
    for (struct capturing *entry = capturing; entry < capturing + MOST_CAPTURING; entry++) {
        if (__atomic_load_n(&entry->key, __ATOMIC_SEQ_CST) != key) continue;
        capture_end(entry->capture);
        __atomic_store_n(&entry->key, 0, __ATOMIC_SEQ_CST);
        __atomic_sub_fetch(&capturing_count, 1, __ATOMIC_SEQ_CST);
        return;
    }
}

// A span without a name is still kept, or its end would close another.
static text_id name_of(String name) { return name ? string_id(name) : (trace_misuse(), 0); }

static text_id function_name(void *function) {
    if (!trace_is_on()) return 0;
    Dl_info info;
    if (dladdr(function, &info) && info.dli_sname) return name_id(info.dli_sname);
    char text[32];
    snprintf(text, sizeof text, "%p", function);
    return name_id(text);
}

__attribute__((cold)) static int grow(struct stack *nested) {
    uint32_t room = nested->room ? 2 * nested->room : 16;
    void *tasks = room <= MAX_DEPTH ? realloc(nested->tasks, room * sizeof *nested->tasks) : NULL;
    if (!tasks) return 0;
    static uint64_t threads;
    if (!nested->room)
        nested->last_key = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED) << 40 & INT64_MAX;
    nested->tasks = tasks, nested->room = room;
    pthread_setspecific(thread_end, nested);
    return 1;
}

// `given` is the name as the program gave it, if it did.
static inline void push(Domain domain, const Id *id, String given, text_id name, uint64_t time_ns) {
    struct stack *nested = &stack;
    if (nested->depth == nested->room && !grow(nested)) return nested->too_deep++, trace_misuse();
    struct open_task *task = &nested->tasks[nested->depth++];
    task->key = ++nested->last_key, task->domain = domain_id(domain);
    task->id = is_null(id) ? 0 : key_of(SPAN_OVERLAPPED, task->domain, id);
    task->capture = capture_if_named(given);
    emit(EVENT_BEGIN, SPAN_TASK, task->domain, name, task->key, time_ns);
}

// Returns the newest open task of a domain, or NULL. Each domain nests by itself.
static inline struct open_task *innermost(struct stack *nested, text_id domain, uint64_t id) {
    for (uint32_t i = nested->depth; i--;)
        if (nested->tasks[i].domain == domain && (!id || nested->tasks[i].id == id))
            return &nested->tasks[i];
    return NULL;
}

static inline void pop(Domain domain, uint64_t time_ns) {
    struct stack *nested = &stack;
    if (nested->too_deep) return (void)nested->too_deep--;
    struct open_task *task = innermost(nested, domain_id(domain), 0);
    if (!task && nested->inherited) return (void)nested->inherited--;
    emit(EVENT_END, SPAN_TASK, 0, 0, task ? task->key : 0, time_ns);
    if (!task) return;
    if (task->capture) capture_end(task->capture);
    size_t above = &nested->tasks[--nested->depth] - task;
    if (above) memmove(task, task + 1, above * sizeof *task);
}

static void edge(enum event_kind kind, enum span_type type, Domain domain, const Id *id,
                 text_id name, uint64_t time_ns) {
    text_id owner = domain_id(domain);
    emit(kind, type, owner, name, key_of(type, owner, id), time_ns);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"  // Parents follow from the nesting.

static void task_begin(Domain domain, Id id, Id parent, String name) {
    push(domain, &id, name, name_of(name), NOW);
}
static void task_begin_fn(Domain domain, Id id, Id parent, void *function) {
    push(domain, &id, NULL, function_name(function), NOW);
}
static void task_begin_ex(Domain domain, Clock clock, uint64_t time, Id id, Id parent,
                          String name) {
    push(domain, &id, name, name_of(name), clock_time_ns(clock, time));
}
static void task_begin_fn_ex(Domain domain, Clock clock, uint64_t time, Id id, Id parent,
                             void *function) {
    push(domain, &id, NULL, function_name(function), clock_time_ns(clock, time));
}
static void task_end(Domain domain) { pop(domain, NOW); }
static void task_end_ex(Domain domain, Clock clock, uint64_t time) {
    pop(domain, clock_time_ns(clock, time));
}

static void overlapped_begin_ex(Domain domain, Clock clock, uint64_t time, Id id, Id parent,
                                String name) {
    uint32_t capture = capture_if_named(name);
    if (capture) remember_capture(key_of(SPAN_OVERLAPPED, domain_id(domain), &id), capture);
    uint64_t time_ns = time == NOW ? NOW : clock_time_ns(clock, time);
    edge(EVENT_BEGIN, SPAN_OVERLAPPED, domain, &id, name_of(name), time_ns);
}
static void overlapped_end_ex(Domain domain, Clock clock, uint64_t time, Id id) {
    edge(EVENT_END, SPAN_OVERLAPPED, domain, &id, 0, time == NOW ? NOW : clock_time_ns(clock, time));
    end_any_capture(key_of(SPAN_OVERLAPPED, domain_id(domain), &id));
}
static void overlapped_begin(Domain domain, Id id, Id parent, String name) {
    overlapped_begin_ex(domain, NULL, NOW, id, parent, name);
}
static void overlapped_end(Domain domain, Id id) { overlapped_end_ex(domain, NULL, NOW, id); }

static void region_begin(Domain domain, Id id, Id parent, String name) {
    edge(EVENT_BEGIN, SPAN_REGION, domain, &id, name_of(name), NOW);
}
static void region_end(Domain domain, Id id) {
    edge(EVENT_END, SPAN_REGION, domain, &id, 0, NOW);
}

static void frame_begin(Domain domain, const Id *id) {
    edge(EVENT_BEGIN, SPAN_FRAME, domain, id, domain_id(domain), NOW);
}
static void frame_end(Domain domain, const Id *id) {
    edge(EVENT_END, SPAN_FRAME, domain, id, 0, NOW);
}
static void frame_submit(Domain domain, const Id *id, uint64_t begin, uint64_t end) {
    // Submitted frames may overlap, whatever their ids.
    Id times = {{begin, end, trace_tid()}};
    edge(EVENT_BEGIN, SPAN_FRAME, domain, &times, domain_id(domain), clock_time_ns(NULL, begin));
    edge(EVENT_END, SPAN_FRAME, domain, &times, 0, clock_time_ns(NULL, end));
}

static void marker_ex(Domain domain, Clock clock, uint64_t time, Id id, String name, int scope) {
    emit(EVENT_INSTANT, SPAN_MARKER, domain_id(domain), name_of(name), 0,
         clock_time_ns(clock, time));
}
static void marker(Domain domain, Id id, String name, int scope) {
    emit(EVENT_INSTANT, SPAN_MARKER, domain_id(domain), name_of(name), 0, NOW);
}

static int event_create(const char *text, int length) {
    struct name *name = name_entry(text, length > 0 ? (size_t)length : SIZE_MAX);
    return name ? (int)name->id : (trace_misuse(), 0);
}
static int event_edge(enum event_kind kind, int event) {
    if (event <= 0) return trace_misuse(), 0;
    emit(kind, SPAN_EVENT, 0, event, key_of(SPAN_EVENT, event, &(Id){{trace_tid()}}), NOW);
    return 0;
}
static int event_start(int event) { return event_edge(EVENT_BEGIN, event); }
static int event_end(int event) { return event_edge(EVENT_END, event); }

// `id` is NULL for metadata of no task.
static void annotate(Domain domain, const Id *id, String key, const char *value, size_t size) {
    if (!trace_is_on()) return;
    uint64_t wanted = id && !is_null(id) ? key_of(SPAN_OVERLAPPED, domain_id(domain), id) : 0;
    struct open_task *task = id ? innermost(&stack, domain_id(domain), wanted) : NULL;
    text_id text = text_once(value, size);
    emit(EVENT_METADATA, 0, text, name_of(key), task ? task->key : wanted, NOW);
}

static void annotate_text(Domain domain, const Id *id, String key, const char *text,
                          size_t length) {
    if (!text) return trace_misuse();
    size_t size =
        strnlen(text, length && length <= TRACE_MAX_NAME_BYTES ? length : TRACE_MAX_NAME_BYTES + 1);
    if (size > TRACE_MAX_NAME_BYTES) size--, trace_misuse();
    annotate(domain, id, key, text, size);
}

static void annotate_numbers(Domain domain, const Id *id, String key, enum itt_type type,
                             size_t count, const void *values) {
    if (!values || !trace_is_on()) return trace_misuse();
    char text[1024];
    size_t size = 0, i = 0;
    for (; i < count && size < sizeof text - 32; i++) {
        union {
            uint64_t bits;
            double real;
        } value;
        enum counter_type read_as = widen(type, values, i, &value.bits);
        if (i) text[size++] = ' ';
        size += read_as == COUNTER_REAL ? sprintf(text + size, "%.15g", value.real)
                : read_as == COUNTER_SIGNED
                    ? sprintf(text + size, "%lld", (long long)value.bits)
                    : sprintf(text + size, "%llu", (unsigned long long)value.bits);
    }
    if (i < count) trace_misuse();
    annotate(domain, id, key, text, size);
}

static void annotate_formatted(Domain domain, const Id *id, String format, va_list arguments) {
    if (!trace_is_on()) return;
    char text[1024];
    if (!format || !format->text || vsnprintf(text, sizeof text, format->text, arguments) < 0)
        return trace_misuse();
    annotate(domain, id, format, text, strlen(text));
}

static const Id current;
static const Id *scoped(int scope) { return scope == ITT_SCOPE_TASK ? &current : NULL; }

static void numbers(Domain domain, Id id, String key, enum itt_type type, size_t count,
                    void *values) {
    annotate_numbers(domain, &id, key, type, count, values);
}
static void numbers_scoped(Domain domain, int scope, String key, enum itt_type type, size_t count,
                           void *values) {
    annotate_numbers(domain, scoped(scope), key, type, count, values);
}
static void text(Domain domain, Id id, String key, const char *value, size_t length) {
    annotate_text(domain, &id, key, value, length);
}
static void text_scoped(Domain domain, int scope, String key, const char *value, size_t length) {
    annotate_text(domain, scoped(scope), key, value, length);
}
static void formatted(Domain domain, String format, ...) {
    va_list arguments;
    va_start(arguments, format);
    annotate_formatted(domain, &current, format, arguments);
    va_end(arguments);
}
static void formatted_overlapped(Domain domain, Id id, String format, ...) {
    va_list arguments;
    va_start(arguments, format);
    annotate_formatted(domain, &id, format, arguments);
    va_end(arguments);
}

const struct provided itt_spans[] = {
    {"task_begin", task_begin},
    {"task_begin_fn", task_begin_fn},
    {"task_begin_ex", task_begin_ex},
    {"task_begin_fn_ex", task_begin_fn_ex},
    {"task_end", task_end},
    {"task_end_ex", task_end_ex},
    {"task_begin_overlapped", overlapped_begin},
    {"task_begin_overlapped_ex", overlapped_begin_ex},
    {"task_end_overlapped", overlapped_end},
    {"task_end_overlapped_ex", overlapped_end_ex},
    {"region_begin", region_begin},
    {"region_end", region_end},
    {"frame_begin_v3", frame_begin},
    {"frame_end_v3", frame_end},
    {"frame_submit_v3", frame_submit},
    {"marker", marker},
    {"marker_ex", marker_ex},
    {"event_create", event_create},
    {"event_start", event_start},
    {"event_end", event_end},
    {"metadata_add", numbers},
    {"metadata_add_with_scope", numbers_scoped},
    {"metadata_str_add", text},
    {"metadata_str_add_with_scope", text_scoped},
    {"formatted_metadata_add", formatted},
    {"formatted_metadata_add_overlapped", formatted_overlapped},
    {NULL, NULL},
};

// These two are for `cardprof.capture`. A range without a name is a capture range of any name.
EXPORT uint64_t cardprof_begin_range(const char *name) {
    static uint64_t last;
    Id id = {{__atomic_add_fetch(&last, 1, __ATOMIC_RELAXED)}};
    uint64_t key = key_of(SPAN_OVERLAPPED, 0, &id);
    const char *wanted = capture_name();
    if (wanted && (!name || !strcmp(name, wanted))) remember_capture(key, capture_begin());
    if (trace_is_on()) emit(EVENT_BEGIN, SPAN_OVERLAPPED, 0, name_id(name ?: "capture"), key, NOW);
    return key;
}

EXPORT void cardprof_end_range(uint64_t key) {
    emit(EVENT_END, SPAN_OVERLAPPED, 0, 0, key, NOW);
    end_any_capture(key);
}

static void free_stack(void *unused) {
    free(stack.tasks);
    stack = (struct stack){0};
}

// The tasks that a child inherits are its parent's, so their ends are ignored.
static void after_fork_in_child(void) { stack.inherited += stack.depth, stack.depth = 0; }

__attribute__((constructor)) static void start(void) {
    pthread_key_create(&thread_end, free_stack);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

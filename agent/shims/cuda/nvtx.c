// NVTX's ranges and marks, as tasks. NVTX loads this through NVTX_INJECTION64_PATH, and it needs
// neither CUPTI nor a GPU. The handle of a domain or of a registered string is its text's number.
#include <pthread.h>
#include <string.h>
#include <wchar.h>

#include "log/capture.h"
#include "log/trace_names.h"
#include "nvtx_payloads.h"

#define MOST_DOMAINS 32  // In which one thread has open ranges at once.
#define RECENT_TEXTS 256
// A key of a range with a start and an end has the first bit, and the second for a capture range.
#define STARTED (1ull << 63)
#define CAPTURING (1ull << 62)
#define CAPTURE_SHIFT 40
#define CAPTURE_MASK 0x3fffff

typedef uintptr_t Handle;
typedef const struct nvx_attributes *Attributes;
typedef const struct nvx_payload *Payloads;

static __thread struct {
    struct nest {
        Handle domain;
        uint32_t depth;
        uint32_t capture, capture_depth;  // Of the outermost capture range, if `capture` is not 0.
    } nests[MOST_DOMAINS];
    struct recent {
        uint64_t hash;
        text_id id;
    } recent[RECENT_TEXTS];
} this_thread;

// Returns the number of the name that capture ranges have, or 0.
static text_id capture_id(void) { return name_id(capture_name()); }

// Returns the number of a message's text. While nothing is traced, only a capture range has one.
// Many programs put a step's number into each message, so only the recent ones are remembered.
static text_id bounded_message_id(const char *text, size_t most) {
    if (!text) return 0;
    size_t size = strnlen(text, most < TRACE_MAX_NAME_BYTES ? most : TRACE_MAX_NAME_BYTES);
    const char *wanted = capture_name();
    if (wanted && !strncmp(wanted, text, size) && !wanted[size]) return capture_id();
    if (!trace_is_on()) return 0;
    uint64_t hash = 14695981039346656037u + trace_generation;
    for (size_t i = 0; i < size; i++) hash = (hash ^ (uint8_t)text[i]) * 1099511628211u;
    struct recent *recent = &this_thread.recent[(hash ^ hash >> 32) % RECENT_TEXTS];
    if (!recent->id || recent->hash != hash) *recent = (struct recent){hash, text_once(text, size)};
    return recent->id;
}

static text_id message_id(const char *text) { return bounded_message_id(text, SIZE_MAX); }

// Numbers a wide text as UTF-8. The C library would convert it by the program's locale.
static text_id from_bounded_wide(const wchar_t *wide, size_t most,
                                 text_id (*number)(const char *)) {
    char text[TRACE_MAX_NAME_BYTES + 1], *at = text;
    for (; wide && most-- && *wide && at + 4 < text + sizeof text; wide++) {
        uint32_t code = *wide & 0x1fffff;
        int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
        *at++ = more ? 0xff80 >> more | code >> 6 * more : code;
        while (more--) *at++ = 0x80 | (code >> 6 * more & 0x3f);
    }
    *at = 0;
    return wide ? number(text) : 0;
}

static text_id from_wide(const wchar_t *wide, text_id (*number)(const char *)) {
    return from_bounded_wide(wide, SIZE_MAX, number);
}

static text_id id_of(struct nvtx_message message) {
    if (message.type == NVX_ASCII) return bounded_message_id(message.text, message.most);
    if (message.type == NVX_UNICODE)
        return from_bounded_wide(message.text, message.most, message_id);
    return message.type == NVX_REGISTERED ? (Handle)message.text : 0;
}

static text_id message_in(Handle domain, Payloads payloads, size_t count) {
    return id_of(payloads_message(domain, payloads, count));
}

static text_id message_of(Handle domain, Attributes attributes) {
    if (!attributes || attributes->size < sizeof *attributes) return trace_misuse(), 0;
    if (!attributes->message_type && attributes->payload_type == NVX_PAYLOADS)
        return message_in(domain, attributes->payloads, attributes->payload_count);
    return id_of((struct nvtx_message){attributes->message_type, attributes->message, SIZE_MAX});
}

static void emit(enum event_kind kind, enum span_type type, Handle domain, text_id name,
                 uint64_t key) {
    if (!trace_is_on()) return;
    trace_event((struct trace_event){.kind = kind, .type = type, .name = name,
                                     .monotonic_ns = monotonic_ns(), .value = key,
                                     .detail = domain});
}

static void mark(Handle domain, text_id name) { emit(EVENT_INSTANT, SPAN_MARKER, domain, name, 0); }

static uint64_t start(Handle domain, text_id name) {
    static uint64_t last;
    uint64_t key = __atomic_add_fetch(&last, 1, __ATOMIC_RELAXED) % (1ull << CAPTURE_SHIFT) | STARTED;
    if (name && name == capture_id())
        key |= CAPTURING | (uint64_t)(capture_begin() & CAPTURE_MASK) << CAPTURE_SHIFT;
    emit(EVENT_BEGIN, SPAN_OVERLAPPED, domain, name, key);
    return key;
}

// Returns this thread's open ranges in a domain, or NULL if too many domains have some.
static struct nest *nest_of(Handle domain) {
    struct nest *unused = NULL;
    for (int i = 0; i < MOST_DOMAINS; i++) {
        struct nest *nest = &this_thread.nests[i];
        if (nest->domain == domain) return nest;
        if (!nest->depth && !unused) unused = nest;
    }
    if (unused) unused->domain = domain;
    return unused;
}

static uint64_t key_of(const struct nest *nest) {
    uint64_t place = nest - this_thread.nests;
    return (uint64_t)trace_tid() << 40 | place << 32 | nest->depth;
}

static int push(Handle domain, text_id name) {
    struct nest *nest = nest_of(domain);
    if (!nest) return trace_misuse(), -1;
    if (name && nest->capture != trace_generation && name == capture_id())
        nest->capture = capture_begin(), nest->capture_depth = nest->depth;
    emit(EVENT_BEGIN, SPAN_TASK, domain, name, key_of(nest));
    return nest->depth++;
}

static int DomainRangePop(Handle domain) {
    struct nest *nest = nest_of(domain);
    int is_open = nest && nest->depth;
    if (is_open) nest->depth--;
    emit(EVENT_END, SPAN_TASK, 0, 0, is_open ? key_of(nest) : 0);
    if (is_open && nest->capture && nest->depth == nest->capture_depth)
        capture_end(nest->capture), nest->capture = 0;
    return is_open ? (int)nest->depth : -1;
}

// A record can name only the thread that writes it.
static void name_thread(uint32_t thread, text_id name) {
    if (thread == trace_tid() || thread == (uint32_t)pthread_self())
        trace_event((struct trace_event){EVENT_THREAD_NAME, .name = name, .monotonic_ns = monotonic_ns()});
}

#pragma GCC diagnostic ignored "-Wunused-parameter"  // Keys and texts are unique without a domain.

static void MarkEx(Attributes attributes) { mark(0, message_of(0, attributes)); }
static void MarkA(const char *text) { mark(0, message_id(text)); }
static void MarkW(const wchar_t *text) { mark(0, from_wide(text, message_id)); }
static uint64_t RangeStartEx(Attributes attributes) { return start(0, message_of(0, attributes)); }
static uint64_t RangeStartA(const char *text) { return start(0, message_id(text)); }
static uint64_t RangeStartW(const wchar_t *text) { return start(0, from_wide(text, message_id)); }
static void RangeEnd(uint64_t key) {
    emit(EVENT_END, SPAN_OVERLAPPED, 0, 0, key);
    if (key & CAPTURING) capture_end(key >> CAPTURE_SHIFT & CAPTURE_MASK);
}
static int RangePushEx(Attributes attributes) { return push(0, message_of(0, attributes)); }
static int RangePushA(const char *text) { return push(0, message_id(text)); }
static int RangePushW(const wchar_t *text) { return push(0, from_wide(text, message_id)); }
static int RangePop(void) { return DomainRangePop(0); }
static void NameOsThreadA(uint32_t thread, const char *text) { name_thread(thread, name_id(text)); }
static void NameOsThreadW(uint32_t thread, const wchar_t *text) {
    name_thread(thread, from_wide(text, name_id));
}
static void DomainMarkEx(Handle domain, Attributes attributes) {
    mark(domain, message_of(domain, attributes));
}
static uint64_t DomainRangeStartEx(Handle domain, Attributes attributes) {
    return start(domain, message_of(domain, attributes));
}
static void DomainRangeEnd(Handle domain, uint64_t key) { RangeEnd(key); }
static int DomainRangePushEx(Handle domain, Attributes attributes) {
    return push(domain, message_of(domain, attributes));
}
static Handle DomainRegisterStringA(Handle domain, const char *text) { return name_id(text); }
static Handle DomainRegisterStringW(Handle domain, const wchar_t *text) {
    return from_wide(text, name_id);
}
static Handle DomainCreateA(const char *text) { return name_id(text); }
static Handle DomainCreateW(const wchar_t *text) { return from_wide(text, name_id); }

static uint64_t PayloadSchemaRegister(Handle domain, const struct nvx_schema *schema) {
    return payloads_register(domain, schema);
}
static void MarkPayload(Handle domain, Payloads payloads, size_t count) {
    mark(domain, message_in(domain, payloads, count));
}
static int RangePushPayload(Handle domain, Payloads payloads, size_t count) {
    return push(domain, message_in(domain, payloads, count));
}
static int RangePopPayload(Handle domain, Payloads payloads, size_t count) {
    return DomainRangePop(domain);
}
static uint64_t RangeStartPayload(Handle domain, Payloads payloads, size_t count) {
    return start(domain, message_in(domain, payloads, count));
}
static void RangeEndPayload(Handle domain, uint64_t key, Payloads payloads, size_t count) {
    RangeEnd(key);
}
static uint8_t DomainIsEnabled(Handle domain) { return 1; }
// These two bring events from the past, on clocks of the program's own. They are only counted.
static void EventSubmit(Handle domain, Payloads payloads, size_t count) { trace_misuse(); }
static void EventBatchSubmit(Handle domain, const void *batch) { trace_misuse(); }

// Runs once for each library that has NVTX compiled into it.
EXPORT int InitializeInjectionNvtx2(const void *(*get_exports)(uint32_t)) {
    const struct nvx_callbacks *callbacks = trace_is_possible() ? get_exports(NVX_CALLBACKS) : NULL;
    if (!callbacks) return 0;
    void ***table;
    unsigned size;
#define INSTALL(module, name, place)                                                        \
    if (callbacks->get_table(NVX_##module, &table, &size) && place < size && table[place]) \
        *table[place] = name;
    NVX_FUNCTIONS(INSTALL)
#undef INSTALL
    return 1;
}

// Runs once for each of NVTX's extensions in each such library. A range that one of these functions
// begins may be ended by one of those above, and the other way round.
EXPORT int InitializeInjectionNvtxExtension(const struct nvx_extension *extension) {
    if (!trace_is_possible() || extension->id != NVX_PAYLOAD_EXTENSION || !extension->segment_count)
        return 1;  // Its functions then do nothing.
    payloads_set_types(extension->types);
#define INSTALL(name, place) \
    if (place < extension->segments->count) extension->segments->functions[place] = name;
    NVX_PAYLOAD_FUNCTIONS(INSTALL)
#undef INSTALL
    return 1;
}

// The child's log has neither the recent texts nor the begins of the open ranges.
static void after_fork_in_child(void) { memset(&this_thread, 0, sizeof this_thread); }

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

// Gives each text a number, and writes the text to the trace log when it is first used.
#include "trace_names.h"

#include <stdlib.h>
#include <string.h>

#define BUCKETS 65536

// Entries are only ever added, and without a lock, so a fork at any moment leaves the table whole.
static struct name *buckets[BUCKETS];
static text_id last_id;

static text_id new_id(void) { return __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED); }

static struct name *find(struct name *entry, const char *text, size_t size) {
    while (entry && (entry->size != size || memcmp(entry->text, text, size))) entry = entry->next;
    return entry;
}

struct name *name_entry(const char *text, size_t most) {
    if (!text) return NULL;
    size_t size = strnlen(text, most > TRACE_MAX_NAME_BYTES ? TRACE_MAX_NAME_BYTES + 1 : most);
    if (size > TRACE_MAX_NAME_BYTES) size--, trace_misuse();
    uint32_t hash = 2166136261u;
    for (size_t i = 0; i < size; i++) hash = (hash ^ (uint8_t)text[i]) * 16777619u;
    struct name **bucket = &buckets[hash % BUCKETS],
                *first = __atomic_load_n(bucket, __ATOMIC_ACQUIRE);
    struct name *found = find(first, text, size), *made;
    if (found || !(made = calloc(1, sizeof *made + size + 1))) return found;

    made->id = new_id(), made->size = size, made->next = first;
    memcpy(made->text, text, size);
    while (!__atomic_compare_exchange_n(bucket, &made->next, made, 0, __ATOMIC_RELEASE,
                                        __ATOMIC_ACQUIRE))
        if ((found = find(made->next, text, size))) return free(made), found;
    trace_text(made->id, text, size);  // Only now, or a session that begins meanwhile could miss it.
    return made;
}

text_id name_id(const char *text) {
    struct name *entry = name_entry(text, SIZE_MAX);
    return entry ? entry->id : 0;
}

text_id text_once(const void *data, size_t size) {
    if (size > TRACE_MAX_TEXT_BYTES) return trace_misuse(), 0;
    text_id id = new_id();
    return data && trace_text(id, data, size) ? id : 0;
}

// Writes every name again, because the program keeps its handles while the log's readers change.
static void repeat_all(void) {
    for (size_t i = 0; i < BUCKETS; i++)
        for (struct name *entry = __atomic_load_n(&buckets[i], __ATOMIC_ACQUIRE); entry;
             entry = entry->next)
            trace_text(entry->id, entry->text, entry->size);
}

__attribute__((constructor)) static void start(void) { trace_on_new_generation(repeat_all); }

// Reads NVTX's schemas, as far as it takes to find an event's message. See nvtx_payloads.h.
#include "nvtx_payloads.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define UNKNOWN SIZE_MAX

struct schema {
    struct schema *next;
    uintptr_t domain;
    uint64_t id;
    char *name;
    int message_type;  // 0 if its payloads have no message that can be found.
    int is_pointer;    // Otherwise the characters are in the payload.
    size_t offset, length;
};

static struct schema *schemas;  // Only ever added to, at its head.
static struct nvx_type basic_types[NVX_BASIC_TYPE_COUNT];

void payloads_set_types(const struct nvx_type *types) {
    // The first one's size is their number.
    for (size_t i = 1; types && i < types[0].size && i < NVX_BASIC_TYPE_COUNT; i++)
        basic_types[i] = types[i];
}

static int is_string(uint64_t type) { return type >= NVX_STRING && type <= NVX_STRING_UTF32; }

static int is_pointer(const struct nvx_entry *entry) {
    if (entry->flags & NVX_ENTRY_POINTER || entry->type == NVX_STRING_HANDLE) return 1;
    return is_string(entry->type) && !entry->length && !(entry->flags & NVX_ENTRY_ARRAY);
}

// Returns the size and alignment of one element of an entry. They are 0 if they are not known.
static struct nvx_type element_of(const struct nvx_entry *entry) {
    if (is_pointer(entry)) return (struct nvx_type){sizeof(void *), sizeof(void *)};
    if (entry->type < NVX_BASIC_TYPE_COUNT) return basic_types[entry->type];
    for (size_t i = 0; i < sizeof nvx_sized_types / sizeof *nvx_sized_types; i++)
        if (nvx_sized_types[i].type == entry->type)
            return (struct nvx_type){nvx_sized_types[i].size, nvx_sized_types[i].size};
    return (struct nvx_type){0, 0};
}

static size_t size_of(const struct nvx_entry *entry) {
    size_t size = element_of(entry).size;
    uint64_t array = entry->flags & NVX_ENTRY_ARRAY;
    if (is_pointer(entry)) return size;
    if (!size || (array && array != NVX_ENTRY_FIXED_ARRAY)) return UNKNOWN;
    return array || is_string(entry->type) ? size * entry->length : size;
}

static int message_type_of(const struct nvx_entry *entry) {
    uint64_t array = entry->flags & NVX_ENTRY_ARRAY;
    if (entry->flags & NVX_ENTRY_RELATIVE || array > NVX_ENTRY_TERMINATED_ARRAY) return 0;
    if (entry->type == NVX_STRING || entry->type == NVX_STRING_UTF8) return NVX_ASCII;
    if (entry->type == NVX_STRING_UTF32) return NVX_UNICODE;
    return entry->type == NVX_STRING_HANDLE ? NVX_REGISTERED : 0;
}

// An entry without an offset follows the one before it, as in a C struct.
static void find_message(const struct nvx_schema *given, struct schema *schema) {
    size_t count = given->fields & NVX_HAS_COUNT ? given->count : 0, end = 0;
    size_t packing = given->fields & NVX_HAS_PACKING ? given->packing : 0;
    for (size_t i = 0; count ? i < count : given->entries[i].type != 0; i++) {
        const struct nvx_entry *entry = &given->entries[i];
        size_t offset = entry->offset, alignment = element_of(entry).alignment;
        if (packing && packing < alignment) alignment = packing;
        if (i && !offset)
            offset = end == UNKNOWN || !alignment ? UNKNOWN
                                                  : (end + alignment - 1) / alignment * alignment;
        if ((entry->flags & NVX_ENTRY_ROLE) == NVX_ENTRY_MESSAGE && offset != UNKNOWN) {
            schema->message_type = message_type_of(entry);
            schema->is_pointer = is_pointer(entry);
            schema->offset = offset, schema->length = entry->length ?: SIZE_MAX;
            return;
        }
        end = offset == UNKNOWN || size_of(entry) == UNKNOWN ? UNKNOWN : offset + size_of(entry);
    }
}

uint64_t payloads_register(uintptr_t domain, const struct nvx_schema *given) {
    static uint64_t last_id = NVX_FIRST_GIVEN_ID;
    struct schema *schema = given ? calloc(1, sizeof *schema) : NULL;
    if (!schema) return 0;
    schema->domain = domain;
    if (given->fields & NVX_HAS_ID) schema->id = given->id;
    schema->id = schema->id ?: __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    if (given->fields & NVX_HAS_NAME && given->name) schema->name = strdup(given->name);
    if (given->fields & NVX_HAS_ENTRIES && given->entries && given->type < NVX_UNION_SCHEMA)
        find_message(given, schema);
    while (!__atomic_compare_exchange_n(&schemas, &schema->next, schema, 0, __ATOMIC_RELEASE,
                                        __ATOMIC_RELAXED)) {
    }
    return schema->id;
}

static struct nvtx_message message_in(const struct nvx_payload *payload,
                                      const struct schema *schema) {
    struct nvtx_message message = {schema->message_type, NULL, schema->length};
    if (!message.type || !payload->data || schema->offset >= payload->size) return message;
    const char *place = (const char *)payload->data + schema->offset;
    size_t room = payload->size - schema->offset;
    if (schema->is_pointer) {
        if (room >= sizeof message.text) memcpy(&message.text, place, sizeof message.text);
        return message;
    }
    if (message.type == NVX_UNICODE) room /= sizeof(wchar_t);
    return (struct nvtx_message){message.type, place, room < message.most ? room : message.most};
}

struct nvtx_message payloads_message(uintptr_t domain, const struct nvx_payload *payloads,
                                     size_t count) {
    const char *name = NULL;
    for (size_t i = 0; payloads && i < count; i++) {
        const struct schema *schema = __atomic_load_n(&schemas, __ATOMIC_ACQUIRE);
        while (schema && (schema->id != payloads[i].schema || schema->domain != domain))
            schema = schema->next;
        if (!schema) continue;
        struct nvtx_message message = message_in(&payloads[i], schema);
        if (message.text) return message;
        name = name ?: schema->name;
    }
    return (struct nvtx_message){NVX_ASCII, name, SIZE_MAX};
}

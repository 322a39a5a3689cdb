// The ITT collector, loaded through INTEL_LIBITTNOTIFY64. Runtimes announce whole objects here.
#include <string.h>

#include "code_log.h"
#include "intel_abi.h"

static void announce(const struct itt_module *module, enum log_kind kind) {
    if (!module || !module->sections) return;
    for (size_t i = 0; i < module->section_count; i++) {
        const struct itt_section *section = &module->sections[i];
        int is_code = section->type == ITT_SECTION_TEXT || section->flags & ITT_SECTION_EXECUTABLE;
        if (!is_code || !section->address || !section->size) continue;
        struct log_section fields = {
            (uintptr_t)section->address, section->size, section->file_offset,
            module->object ? module->object_size : 0,
        };
        struct log_part parts[] = {
            {&fields, sizeof fields},
            {module->object, fields.object_size},
            {section->address, section->size},
        };
        log_write(kind, parts, kind == LOG_OBJECT ? 3 : 1);
    }
}

static void module_load(const struct itt_module *module) { announce(module, LOG_OBJECT); }
static void module_unload(const struct itt_module *module) { announce(module, LOG_RANGE_UNLOAD); }

// Once any collector is present, clients such as TBB write through these handles unchecked.
static struct itt_domain *domain_create(const char *name) {
    static struct itt_domain unrecorded = {.name = ""};
    (void)name;
    return &unrecorded;
}

static struct itt_string *string_create(const char *text) {
    static struct itt_string unrecorded = {.text = ""};
    (void)text;
    return &unrecorded;
}

static const struct {
    const char *name;
    void *function;
} provided[] = {
    {"__itt_module_load_with_sections", module_load},
    {"__itt_module_unload_with_sections", module_unload},
    {"__itt_domain_create", domain_create},
    {"__itt_string_handle_create", string_create},
};

// Runs once for each copy of libittnotify in the process. Their tables differ, so go by name.
EXPORT void __itt_api_init(struct itt_client *client, int groups) {
    (void)groups;
    log_open();
    for (struct itt_function *entry = client->functions; entry->name; entry++) {
        void *function = entry->when_absent;
        for (size_t i = 0; i < sizeof provided / sizeof *provided; i++)
            if (!strcmp(entry->name, provided[i].name)) function = provided[i].function;
        *entry->pointer = function;
    }
}

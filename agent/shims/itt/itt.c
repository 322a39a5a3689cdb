// The ITT collector, loaded through INTEL_LIBITTNOTIFY64. Runtimes announce whole objects here,
// and programs send their annotations.
#include <string.h>

#include "log/code_log.h"
#include "itt.h"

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

static const struct provided modules[] = {
    {"module_load_with_sections", module_load},
    {"module_unload_with_sections", module_unload},
    {NULL, NULL},
};

static void *provided(const char *name) {
    // If no session can ever trace them, annotations cost nothing.
    const struct provided *spans = trace_is_possible() ? itt_spans : NULL;
    const struct provided *lists[] = {modules, itt_handles, spans, itt_counters, NULL};
    if (strncmp(name, "__itt_", 6)) return NULL;
    for (const struct provided **list = lists; *list; list++)
        for (const struct provided *entry = *list; entry->name; entry++)
            if (!strcmp(name + 6, entry->name)) return entry->function;
    return NULL;
}

static void adopt(struct itt_client_handles *client) {
    for (struct itt_domain *domain = client->domains; domain; domain = domain->next)
        domain->enabled = domain_is_traced(domain->name);
    for (struct itt_function *entry = client->start.functions; entry->name; entry++)
        if (!strcmp(entry->name, "__itt_counter_create_typed"))
            for (struct itt_counter *counter = client->counters; counter; counter = counter->next)
                counter->extra2 = NULL;
}

// Runs once for each copy of libittnotify in the process. Their tables differ, so go by name.
EXPORT void __itt_api_init(struct itt_client_handles *client, int groups) {
    (void)groups;
    log_open();
    adopt(client);
    for (struct itt_function *entry = client->start.functions; entry->name; entry++)
        *entry->pointer = provided(entry->name) ?: entry->when_absent;
}

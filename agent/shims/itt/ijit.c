// The iJIT collector, loaded through INTEL_JIT_PROFILER64. Runtimes announce single methods here.
#include <string.h>

#include "log/code_log.h"
#include "intel_abi.h"

#define MAX_TEXT_BYTES 65536

static uint32_t length(const char *text) { return text ? strnlen(text, MAX_TEXT_BYTES) : 0; }

static void announce(const struct ijit_method *method, const char *file) {
    if (!method->address || !method->size) return;
    struct log_method fields = {
        .address = (uintptr_t)method->address,
        .size = method->size,
        .id = method->id,
        .line_count = method->lines ? method->line_count : 0,
        .name_size = length(method->name),
        .file_size = length(file),
    };
    struct log_part parts[] = {
        {&fields, sizeof fields},
        {method->lines, fields.line_count * sizeof *method->lines},
        {method->name, fields.name_size},
        {file, fields.file_size},
        {method->address, method->size},
    };
    log_write(LOG_METHOD, parts, 5);
}

EXPORT unsigned Initialize(void) {
    log_open();
    return 1;  // "Sampling is on."
}

EXPORT int NotifyEvent(int event, void *data) {
    const struct ijit_method *method = data;
    if (!method) return 1;
    if (event == IJIT_LOAD || event == IJIT_UPDATE)
        announce(method, method->v1.source_file);
    else if (event == IJIT_LOAD_V2 || event == IJIT_LOAD_V3)
        announce(method, method->v2.source_file);
    else if (event == IJIT_UNLOAD)
        log_write(LOG_METHOD_UNLOAD, &(struct log_part){&method->id, sizeof method->id}, 1);
    return 1;
}

// Loads CUPTI, checks its version, and reports problems with it to the log.
#include "library.h"

#include <dlfcn.h>
#include <stdlib.h>

#define CUPTI_VARIABLE "CARDPROF_CUPTI"  // See common/nvidia/cupti.py.

struct cupti cupti;

void report_problem(enum problem_type type, uint32_t status, const char *more) {
    trace_event((struct trace_event){.kind = EVENT_PROBLEM, .type = type, .name = name_id(more),
                                     .monotonic_ns = monotonic_ns(), .detail = status});
}

static void *open_library(void) {
    static const char *const names[] = {"libcupti.so.13", "libcupti.so.12"};
    const char *chosen = getenv(CUPTI_VARIABLE);
    void *library = NULL;
    // One that the program has loaded comes first: two in a process would fight over the driver.
    for (int i = 0; i < 2 && !library; i++) library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
    if (!library && chosen) return dlopen(chosen, RTLD_LAZY);
    for (int i = 0; i < 2 && !library; i++) library = dlopen(names[i], RTLD_LAZY);
    return library;
}

int library_load(void) {
    void *library = open_library();
    if (!library) {
        const char *why = dlerror();
        return report_problem(PROBLEM_NO_CUPTI, 0, getenv(CUPTI_VARIABLE) ? why : NULL), 0;
    }
    int is_whole = 1;
#define FIND(name, ...) is_whole &= (cupti.name = dlsym(library, "cupti" #name)) != NULL;
    NV_FUNCTIONS(FIND)
#undef FIND
    uint32_t version = 0;
    if (cupti.GetVersion) cupti.GetVersion(&version);
    if (is_whole && version >= NV_OLDEST_VERSION && version < NV_FIRST_UNKNOWN_VERSION) return 1;
    return report_problem(PROBLEM_VERSION, version, NULL), 0;
}

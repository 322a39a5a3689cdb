// Loads CUPTI, checks its version, and reports problems with it to the log.
#include "library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// See common/nvidia/cupti.py.
#define CUPTI_VARIABLE "CARDPROF_CUPTI"
#define FOUND_VARIABLE "CARDPROF_CUPTI_FOUND"

struct cupti cupti;
static void *loaded;

void *cupti_function(const char *name) { return dlsym(loaded, name); }

void report_problem(enum problem_type type, uint32_t status, const char *more) {
    trace_event((struct trace_event){.kind = EVENT_PROBLEM, .type = type, .name = name_id(more),
                                     .monotonic_ns = monotonic_ns(), .detail = status});
}

void *driver_function(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return driver ? dlsym(driver, name) : NULL;
}

int start_thread(void *(*run)(void *), void *argument) {
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int has_started = !pthread_create(&thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) pthread_detach(thread);
    return has_started;
}

// Returns the driver's version of CUDA, such as 12080 for 12.8, or INT_MAX if it gives none.
static int driver_version(void) {
    int (*get_version)(int *) = driver_function("cuDriverGetVersion");
    int version;
    return get_version && !get_version(&version) ? version : INT_MAX;
}

// Opens the first of these files, separated by colons, that is no newer than the driver.
static void *open_first(const char *paths, int driver, int flags) {
    void *library = NULL;
    while (paths && *paths && !library) {
        char path[PATH_MAX];
        int length = strcspn(paths, ":");
        snprintf(path, sizeof path, "%.*s", length, paths);
        paths += paths[length] ? length + 1 : length;
        const char *major = strrchr(path, '.');
        if (major && atoi(major + 1) <= driver / 1000) library = dlopen(path, flags);
    }
    return library;
}

// Returns the library, or NULL once the log says why there is none.
static void *open_library(int driver) {
    static const char names[] = "libcupti.so.13:libcupti.so.12";
    const char *named = getenv(CUPTI_VARIABLE);
    // One that the program has loaded comes first: two in a process would fight over the driver.
    void *library = open_first(names, INT_MAX, RTLD_LAZY | RTLD_NOLOAD);
    if (!library && named && *named) {
        if (!(library = dlopen(named, RTLD_LAZY))) report_problem(PROBLEM_NO_CUPTI, 0, dlerror());
        return library;
    }
    library = library ?: open_first(getenv(FOUND_VARIABLE), driver, RTLD_LAZY)
                      ?: open_first(names, driver, RTLD_LAZY);
    if (!library) report_problem(PROBLEM_NO_CUPTI, driver == INT_MAX ? 0 : driver, NULL);
    return library;
}

int library_load(void) {
    int driver = driver_version();
    void *library = loaded = open_library(driver);
    if (!library) return 0;
    int is_whole = 1;
#define FIND(name, ...) is_whole &= (cupti.name = dlsym(library, "cupti" #name)) != NULL;
    NV_FUNCTIONS(FIND)
#undef FIND
    cupti.Subscribe_v2 = dlsym(library, "cuptiSubscribe_v2");
    uint32_t version = 0, status = cupti.GetVersion ? cupti.GetVersion(&version) : 0;
    if (status) return report_problem(PROBLEM_START, status, NULL), 0;
    if (!is_whole || version < NV_OLDEST_VERSION || version >= NV_FIRST_UNKNOWN_VERSION)
        return report_problem(PROBLEM_VERSION, version, NULL), 0;
    // From CUDA 13 on, the version begins with CUDA's.
    if ((int)version / 10000 > driver / 1000)
        return report_problem(PROBLEM_TOO_NEW, driver, NULL), 0;
    return 1;
}

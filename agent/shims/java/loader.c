// The library that -agentpath names, or that is attached. It loads the real agent, events.c, if it can.
//
// A JVM refuses to start when it cannot load an agent. This library asks for no C library and no
// symbol version, so it also loads under musl and under an older glibc than it was built with.
// Where the real agent does not load, the JVM runs without it.
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "log/shared_file.h"

#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlerror
#pragma weak getenv
#pragma weak strstr

// Returns 0, or 1 if the JVM is not ready yet, or 2 if the real agent does not load.
static int start_agent(void *vm, int is_late) {
    if (!dlopen || !dlsym || !dlerror) return 2;
    void *agent = dlopen("libcardprof_jvmti.so", RTLD_NOW);  // The run path is this folder.
    int (*start)(void *, int) = agent ? dlsym(agent, "cardprof_start_jvmti") : NULL;
    if (start) return start(vm, is_late);
    dlerror();  // Clears the error, which the JVM might take for one of its own.
    return 2;
}

// Takes the option that agent/jit/java.py added out of the environment, where it could keep another
// JVM from starting. The shorter option that lets the agent be attached takes its place.
static void spare_descendants(void) {
    if (!getenv || !strstr) return;
    char *value = getenv("JAVA_TOOL_OPTIONS");
    char *to = value ? strstr(value, "-agentpath:") : NULL;
    char *rest = to ? strstr(to, "/libcardprof_java.so=launched") : NULL;
    if (!rest) return;
    rest += sizeof "/libcardprof_java.so=launched" - 1;
    if (to > value && to[-1] == '\'' && *rest == '\'') to--, rest++;
    for (const volatile char *from = "-XX:+StartAttachListener"; *from;) *to++ = *from++;
    while (*to) *to++ = *rest ? *rest++ : 0;
}

EXPORT int Agent_OnLoad(void *vm, char *options, void *reserved) {
    (void)reserved;
    if (options && *options) spare_descendants();
    start_agent(vm, 0);
    return 0;
}

EXPORT int Agent_OnAttach(void *vm, char *options, void *reserved) {
    (void)options, (void)reserved;
    return start_agent(vm, 1);
}

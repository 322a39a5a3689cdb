// The library that -agentpath names. It loads the real agent, events.c, if it can.
//
// A JVM refuses to start when it cannot load an agent. This library asks for no C library and no
// symbol version, so it also loads under musl and under an older glibc than it was built with.
// Where the real agent does not load, the JVM runs without it.
#include <dlfcn.h>

#include "log/shared_file.h"

#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlerror

EXPORT int Agent_OnLoad(void *vm, char *options, void *reserved) {
    (void)options, (void)reserved;
    if (!dlopen || !dlsym || !dlerror) return 0;
    void *agent = dlopen("libcardprof_jvmti.so", RTLD_NOW);  // The run path is this folder.
    void (*start)(void *) = agent ? dlsym(agent, "cardprof_start_jvmti") : NULL;
    if (start)
        start(vm);
    else
        dlerror();  // Clears the error, which the JVM might take for one of its own.
    return 0;
}

// A libOpenCL.so.1 that puts the layer in front of a loader that knows no layers.
//
// It is found through LD_LIBRARY_PATH. Unlike a preloaded library, it is therefore loaded only by
// programs that use OpenCL, and skipped in silence by those that cannot see or use it.
#include <dlfcn.h>
#include <stdlib.h>

#include "abi.h"
#include "log/shared_file.h"

int32_t clInitLayer(uint32_t, const opencl_function *, uint32_t *, const opencl_function **);

static opencl_function loaders[DISPATCH_ENTRIES];
static const opencl_function *table = loaders;

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("CARDPROF_OPENCL_LOADER");
    void *loader = path ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!loader) return;
#define CALL(place, name, count, status, version) \
    loaders[place] = (opencl_function)dlsym(loader, #name);
#include "calls.h"
#undef CALL
    dlerror();  // An old loader lacks some, which is no error of the program's.
    clInitLayer(DISPATCH_ENTRIES, loaders, &(uint32_t){0}, &table);
}

static word forward(enum call_number number, int count, enum status_place status, const word *a) {
    if (table[number]) return invoke(table[number], a);
    if (status == STATUS_LAST && a[count - 1]) *(int32_t *)a[count - 1] = OCL_INVALID_OPERATION;
    return status == STATUS_RETURNED ? (word)OCL_INVALID_OPERATION : 0;
}

// Without the symbols' versions, the dynamic linker would warn.
#define CALL(place, name, count, status, version)                   \
    EXPORT word front_##name(ARGUMENTS_##count(word)) {             \
        return forward(AT_##name, count, STATUS_##status,           \
                       (word[MAX_ARGUMENTS]){ARGUMENTS_##count()}); \
    }                                                               \
    __asm__(".symver front_" #name ", " #name "@@OPENCL_" version);
#include "calls.h"

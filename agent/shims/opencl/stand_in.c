// The template of a libOpenCL that puts the layer in front of a loader that knows no layers.
//
// The agent fits a copy to the vendor's library, so that it has exactly the same exports: see
// agent/launch/opencl_stand_in.py. The copy is found through LD_LIBRARY_PATH. Unlike a preloaded
// library, it is therefore loaded only by programs that use OpenCL, and skipped in silence by those
// that cannot see or use it.
#include <dlfcn.h>
#include <errno.h>

#include "abi.h"
#include "log/shared_file.h"

typedef int32_t layer_start(uint32_t, const opencl_function *, uint32_t *,
                            const opencl_function **);

// The agent finds this by its first text, and fills it in.
__attribute__((used, aligned(8))) static struct {
    char vendor_path[4096], layer_path[4096];
    char linking_tables[32768];  // For the dynamic linker, which writes to them too.
} room = {.vendor_path = "cardprof fills this in"};

static opencl_function vendors[DISPATCH_ENTRIES];
static const opencl_function *table;

static void find_functions_in(void *library) {
#define CALL(place, name, count, status) vendors[place] = (opencl_function)dlsym(library, #name);
#include "calls.h"
#undef CALL
    dlerror();  // An old loader lacks some, which is no error of the program's.
    table = vendors;
}

__attribute__((constructor)) static void start(void) {
    int saved = errno;
    find_functions_in(dlopen(room.vendor_path, RTLD_LAZY | RTLD_NOLOAD) ?: RTLD_NEXT);
    // The layer is no dependency, or dlsym would find its exports through this library.
    void *layer = dlopen(room.layer_path, RTLD_NOW | RTLD_LOCAL);
    layer_start *start_layer = layer ? (layer_start *)dlsym(layer, "clInitLayer") : NULL;
    if (start_layer) start_layer(DISPATCH_ENTRIES, vendors, &(uint32_t){0}, &table);
    dlerror();
    errno = saved;
}

static word forward(enum call_number number, int count, enum status_place status, const word *a) {
    // The vendor's constructors run before this library's, and may call their own exports.
    // dlopen would then run other constructors out of their order.
    if (!table) find_functions_in(RTLD_NEXT);
    if (table[number]) return invoke(table[number], a);
    if (status == STATUS_LAST && a[count - 1]) *(int32_t *)a[count - 1] = OCL_INVALID_OPERATION;
    return status == STATUS_RETURNED ? (word)OCL_INVALID_OPERATION : 0;
}

#define CALL(place, name, count, status)                            \
    EXPORT word name(ARGUMENTS_##count(word)) {                     \
        return forward(AT_##name, count, STATUS_##status,           \
                       (word[MAX_ARGUMENTS]){ARGUMENTS_##count()}); \
    }
#include "calls.h"

// Remembers what OpenCL never tells afterwards: a kernel's arguments, and which of them are buffers.
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "saving.h"

int is_saving;
uint64_t launches_to_go;
int64_t unset_user_events;
static char *wanted;

__attribute__((constructor)) static void start(void) {
    const char *value = getenv(SAVE_VARIABLE), *colon = value ? strchr(value, ':') : NULL;
    if (!colon || !getenv(SESSION_VARIABLE)) return;
    for (; value < colon; value++) launches_to_go = 10 * launches_to_go + *value - '0';
    is_saving = (wanted = strdup(colon + 1)) != NULL;
}

static word noted(enum object_kind kind, word handle) {
    objects_lock();
    struct note *known = object_find(kind, handle);
    word first = known ? known->first : 0;
    objects_unlock();
    return first;
}

static void note(enum object_kind kind, word handle, word first) {
    objects_lock();
    object_put(kind, handle, (struct note){first, 0});
    objects_unlock();
}

char *name_if_wanted(word kernel) {
    size_t size;
    char *name = ask_whole(AT_clGetKernelInfo, kernel, 0, OCL_KERNEL_FUNCTION_NAME, &size);
    if (name && !fnmatch(wanted, name, 0)) return name;
    free(name);
    return NULL;
}

struct argument *arguments_of(word kernel) {
    struct argument *arguments = (struct argument *)noted(OBJECT_ARGUMENTS, kernel);
    if (!arguments && (arguments = calloc(MOST_ARGUMENTS, sizeof *arguments)))
        note(OBJECT_ARGUMENTS, kernel, (word)arguments);
    return arguments;
}

word memory_in(const struct argument *argument) {
    if (argument->form != VALUE || argument->size != sizeof(word)) return 0;
    return noted(OBJECT_MEMORY, *(word *)argument->value);
}

const char *options_of(word program) { return (const char *)noted(OBJECT_OPTIONS, program) ?: ""; }

static void note_argument(word kernel, uint32_t place, struct argument given) {
    char *name = place < MOST_ARGUMENTS ? name_if_wanted(kernel) : NULL;
    struct argument *arguments = name ? arguments_of(kernel) : NULL;
    free(name);
    if (!arguments) return;
    void *copy = given.form == VALUE ? malloc(given.size) : NULL;
    free(arguments[place].value);
    if (given.form == VALUE && !copy) given.form = UNSET;
    given.value = copy ? memcpy(copy, given.value, given.size) : NULL;
    arguments[place] = given;
}

void note_for_saving(struct call *call) {
    const word *a = call->a;
    if (call->status) return;
    switch (call->number) {
    case AT_clSetKernelArg:
        note_argument(a[0], a[1], (struct argument){a[3] ? VALUE : LOCAL, a[2], (void *)a[3]});
        break;
    case AT_clSetKernelArgSVMPointer:
        note_argument(a[0], a[1], (struct argument){SHARED_POINTER, 0, NULL});
        break;
    case AT_clCreateBuffer:
    case AT_clCreateBufferWithProperties:
    case AT_clCreateSubBuffer:
    case AT_clCreateFromGLBuffer:
    case AT_clCreateImage:
    case AT_clCreateImage2D:
    case AT_clCreateImage3D:
    case AT_clCreateImageWithProperties:
    case AT_clCreatePipe:
        note(OBJECT_MEMORY, call->result, call->result);
        break;
    case AT_clBuildProgram:
        free((void *)noted(OBJECT_OPTIONS, a[0]));
        note(OBJECT_OPTIONS, a[0], (word)strdup(a[3] ? (const char *)a[3] : ""));
        break;
    case AT_clCreateUserEvent:
    case AT_clSetUserEventStatus:
        __atomic_add_fetch(&unset_user_events, call->number == AT_clCreateUserEvent ? 1 : -1,
                           __ATOMIC_RELAXED);
        break;
    default:
        break;
    }
}

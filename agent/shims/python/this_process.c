// Finds the interpreter of the process that this code is loaded into. See frames.h.
#include <dlfcn.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "frames.h"

static void *(*state_of_this_thread)(void);
static int (*is_finalizing)(void);

int python_find(struct python_interpreter *interpreter) {
    const char *(*version_text)(void) = dlsym(RTLD_DEFAULT, "Py_GetVersion");
    void *evaluator = dlsym(RTLD_DEFAULT, "_PyEval_EvalFrameDefault");
    void *state_function = dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    Dl_info info;
    const ElfW(Sym) *symbol = NULL;
    if (!version_text || !state_function || !evaluator ||
        !dladdr1(evaluator, &info, (void **)&symbol, RTLD_DL_SYMENT) || !symbol)
        return 0;
    const char *text = version_text();
    if (text[0] != '3' || text[1] != '.') return 0;
    *interpreter = (struct python_interpreter){
        .runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime"),
        .code_type = (uintptr_t)dlsym(RTLD_DEFAULT, "PyCode_Type"),
        .evaluator = {(uintptr_t)evaluator, symbol->st_size},
    };
    for (text += 2; *text >= '0' && *text <= '9'; text++)
        interpreter->version = 10 * interpreter->version + (*text - '0');
    state_of_this_thread = state_function;
    is_finalizing =
        dlsym(RTLD_DEFAULT, interpreter->version < 13 ? "_Py_IsFinalizing" : "Py_IsFinalizing");
    return interpreter->runtime && interpreter->code_type && is_finalizing;
}

int python_is_abandoned(void) { return is_finalizing() && syscall(SYS_gettid) != getpid(); }

uint64_t python_this_thread(void) {
    uint64_t state = (uintptr_t)state_of_this_thread();
    return state && python_is_abandoned() ? PYTHON_FREED_STATE : state;
}

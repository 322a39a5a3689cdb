// Passes Python's calls of PyTorch's autograd engine through here. See torch.h.
#include "torch.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <string.h>
#include <sys/prctl.h>

#include "library.h"
#include "log/trace_names.h"
#include "redirect/redirect.h"
#include "stack/code.h"
#include "stack/stack.h"

#define ENGINE_LIBRARY "libtorch_cpu.so"
#define WORKER_PREFIX "pt_autograd_"
// torch::autograd::Engine::execute. The name fixes the types of its parameters, so a version of
// PyTorch that changes them is left alone.
#define EXECUTE                                                     \
    "_ZN5torch8autograd6Engine7executeERKSt6vectorINS0_4EdgeESaIS3_" \
    "EERKS2_IN2at6TensorESaIS9_EEbbbS7_"

struct tensors {  // A std::vector, which may be moved as it is.
    void *begin, *end, *end_of_room;
};
typedef struct tensors execute_function(void *engine, const void *roots, const void *gradients,
                                        bool keeps_graph, bool creates_graph, bool accumulates,
                                        const void *inputs);

static execute_function *real_execute;
static __thread struct {
    uint32_t generation, is_worker;
} this_thread;

static void log_handover(enum handover_type type, uint64_t began_ns, text_id stack) {
    struct trace_event event = {
        .kind = EVENT_HANDOVER, .type = type, .monotonic_ns = monotonic_ns(), .value = began_ns};
    if (type == HANDOVER_BEGIN) event.monotonic_ns = began_ns;
    stack_attach(&event, stack);
    trace_event(event);
}

void torch_note_thread(void) {
    if (this_thread.generation == trace_generation) return;
    char name[16] = "";
    prctl(PR_GET_NAME, name);
    this_thread.generation = trace_generation;
    this_thread.is_worker = !strncmp(name, WORKER_PREFIX, strlen(WORKER_PREFIX));
    if (this_thread.is_worker) log_handover(HANDOVER_WORKER, 0, 0);
}

// An exception passes through this, and then no end is logged.
static struct tensors execute(void *engine, const void *roots, const void *gradients,
                              bool keeps_graph, bool creates_graph, bool accumulates,
                              const void *inputs) {
    bool is_traced = trace_is_on();
    if (is_traced) torch_note_thread();
    // Checkpointing calls backward() on a worker, within the program's own call.
    bool is_outermost = is_traced && !this_thread.is_worker;
    uint64_t began_ns = monotonic_ns();
    if (is_outermost) log_handover(HANDOVER_BEGIN, began_ns, stack_of_call(name_id("backward")));
    struct tensors result =
        real_execute(engine, roots, gradients, keeps_graph, creates_graph, accumulates, inputs);
    if (is_outermost) log_handover(HANDOVER_END, began_ns, 0);
    return result;
}

void torch_watch(void) {
    static uint64_t searched_version;
    if (__atomic_load_n(&real_execute, __ATOMIC_ACQUIRE)) return;
    uint64_t version = code_version();  // Searching is needed only after a file is loaded.
    if (__atomic_exchange_n(&searched_version, version, __ATOMIC_RELAXED) == version) return;
    void *library = dlopen(ENGINE_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    execute_function *found = library ? dlsym(library, EXECUTE) : NULL;
    if (!found) return (void)dlerror();  // The program must not be given that error.
    __atomic_store_n(&real_execute, found, __ATOMIC_RELEASE);
    static const struct redirection redirections[] = {{EXECUTE, execute}, {0}};
    redirect(redirections, ENGINE_LIBRARY, DRIVER_LIBRARIES);
}

// Merges the calling thread's Python frames into its native ones. python/frame.h has the rule.
#include "merge.h"

#include <dlfcn.h>

#include "log/trace_names.h"

static struct python_interpreter interpreter;
static int has_interpreter;

// Looking takes the dynamic linker's lock, which a launch must not wait for: a library that is being
// loaded may itself be waiting for the launching thread.
__attribute__((constructor)) static void start(void) {
    if (!trace_is_possible()) return;
    has_interpreter = python_find(&interpreter);
    dlerror();
}

static int describe(void *unused, const void *description, size_t size) {
    (void)unused;
    text_id text = text_once(description, size);
    return text && trace_event((struct trace_event){
                       .kind = EVENT_PYTHON_CODE, .name = text, .monotonic_ns = monotonic_ns()});
}

static size_t walk_python(struct merger *merger) {
    uint64_t thread = has_interpreter ? python_this_thread() : 0;
    if (!thread) return 0;
    if (merger->generation != trace_generation) {
        merger->knows_interpreter = python_open(&merger->walker, &interpreter, NULL, describe, NULL);
        merger->generation = trace_generation;
    }
    if (!merger->knows_interpreter) return 0;
    return python_walk(&merger->walker, thread, merger->python, NULL, MAX_PYTHON_FRAMES);
}

static struct trace_frame as_logged(const struct python_frame *frame) {
    return (struct trace_frame){frame->key, frame->line, .is_python = 1};
}

size_t merge_frames(struct merger *merger, const struct unwinder *native,
                    struct trace_frame merged[MAX_FRAMES]) {
    size_t python_count = walk_python(merger), count = 0;
    struct python_frame *python = merger->python, *python_end = python + python_count;
    const uint64_t *bottoms = native->stack_pointers;
    python_pair_frames(python, python_count, interpreter.evaluator, native->addresses, bottoms,
                       native->count);
    for (size_t i = 0; i < native->count; i++) {
        // Both bounds count, since a signal handler's stack may lie above the interrupted one.
        uint64_t top = i + 1 < native->count ? bottoms[i + 1] : 0;
        while (python < python_end && python->stack_address >= bottoms[i] &&
               python->stack_address < top)
            merged[count++] = as_logged(python++);
        merged[count++] = (struct trace_frame){.place = native->addresses[i]};
    }
    while (python < python_end) merged[count++] = as_logged(python++);
    return count;
}

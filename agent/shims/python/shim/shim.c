// Starts the shim as it is loaded, and again in each forked child.
#include "shim.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "log/shared_file.h"

struct python_log *python_log;
struct python_interpreter this_interpreter;

static char session[64];  // The program may clear its environment before it forks.
static int is_known;

static void open_log(void) {
    char name[128];
    snprintf(name, sizeof name, "cardprof-python-%s", session);
    struct {
        uint64_t magic;
        uint32_t is_known, is_armed, is_taken;
        struct python_evaluator evaluator;
    } header = {PYTHON_LOG_MAGIC, is_known, 0, is_signal_taken(), this_interpreter.evaluator};
    _Static_assert(
        offsetof(__typeof__(header), evaluator) == offsetof(struct python_log, evaluator), "");
    size_t size = sizeof *python_log;
    if (shared_file_room(0, size, size))
        python_log = shared_file_post(session, name, size, &header, sizeof header);
}

static void start_in_child(void) {
    int saved = errno;
    python_log = NULL;  // Children do not inherit its memory.
    if (prepare_sampler()) open_log();
    errno = saved;
}

__attribute__((constructor)) static void start(void) {
    const char *name = getenv(SESSION_VARIABLE);
    if (!name) return;
    int saved = errno;
    snprintf(session, sizeof session, "%s", name);
    is_known = python_find(&this_interpreter) && prepare_sampler();
    if (is_known && claim_signal()) pthread_atfork(NULL, NULL, start_in_child);
    open_log();
    errno = saved;
}

// Starts the shim as it is loaded, and again in each forked child.
#include "shim.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log/control.h"
#include "log/shared_file.h"

struct python_log *python_log;
struct python_interpreter this_interpreter;

static char session[64];  // The program may clear its environment before it forks.
static struct shared_file file;
static int is_known, is_prepared;

static void fill_in(void *memory) {
    struct python_log *log = memory;
    log->magic = PYTHON_LOG_MAGIC, log->is_known = is_known, log->is_taken = is_signal_taken();
    log->evaluator = this_interpreter.evaluator;
}

static void open_log(void) {
    char name[128];
    snprintf(name, sizeof name, "cardprof-python-%s", session);
    size_t size = sizeof *python_log;
    if (!shared_file_room(0, size, size)) return;
    python_log = is_prepared ? shared_file_create(&file, name, size, fill_in)
                             : shared_file_post(session, name, size, fill_in);
}

static void start_in_child(void) {
    int saved = errno;
    python_log = NULL;  // Children do not inherit its memory.
    shared_file_forget(&file);
    if (prepare_sampler()) open_log();
    errno = saved;
}

__attribute__((constructor)) static void start(void) {
    const char *name = getenv(SESSION_VARIABLE), *prepared = getenv(PREPARED_VARIABLE);
    is_prepared = !name && prepared && !strcmp(prepared, "1");
    if (!name && !is_prepared) return;
    int saved = errno;
    snprintf(session, sizeof session, "%s", name ?: PREPARED_NAME);
    is_known = python_find(&this_interpreter) && prepare_sampler();
    if (is_known && claim_signal()) pthread_atfork(NULL, NULL, start_in_child);
    open_log();
    errno = saved;
}

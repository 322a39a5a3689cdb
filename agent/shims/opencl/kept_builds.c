// Keeps the records of each build in a prepared process, for the sessions that launch its kernels.
//
// A kernel can outlive the program's own references, and the shim does not see it go. So released
// programs are kept too, until they take too much memory.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "shim.h"

#define MOST_RELEASED_BYTES (16 << 20)

struct record {
    struct record *next;
    struct trace_event event;
    size_t path_size, size;  // The path has a NUL, and the content follows it.
    char data[];
};

struct program {
    struct program *next_released;
    struct record *first;
    word handle;
    size_t bytes;
    uint32_t references, logged_generation, is_released, is_built;
};

// It is taken before the lock on the objects.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct program *oldest_released, **after_released = &oldest_released;
static size_t released_bytes;

static void log_record(struct trace_event event, const char *path, const void *content, size_t size) {
    if (content && !(event.name = text_once(content, size))) return;
    if (path) event.detail = name_id(path);
    trace_event(event);
}

static struct program *find(word handle) {
    objects_lock();
    struct note *note = object_find(OBJECT_PROGRAM, handle);
    struct program *program = note ? (struct program *)note->first : NULL;
    objects_unlock();
    return program;
}

// Frees its records, or with `keeps_origin` only those that a new build replaces.
static void clear(struct program *program, int keeps_origin) {
    struct record **link = &program->first;
    uint64_t created_ns = *link ? (*link)->event.monotonic_ns : 0;
    while (keeps_origin && *link && (*link)->event.monotonic_ns == created_ns) link = &(*link)->next;
    for (struct record *record; (record = *link); free(record)) {
        *link = record->next;
        size_t bytes = sizeof *record + record->path_size + record->size;
        program->bytes -= bytes;
        if (program->is_released) released_bytes -= bytes;
    }
    program->is_built = 0;
}

// Forgets the program that had this handle. A released one stays in the queue until its turn.
static void forget(word handle) {
    struct program *program = find(handle);
    if (!program) return;
    objects_lock();
    object_remove(OBJECT_PROGRAM, handle);
    objects_unlock();
    clear(program, 0);
    program->handle = 0;
    if (!program->is_released) free(program);
}

static struct program *create(word handle) {
    forget(handle);
    struct program *program = malloc(sizeof *program);
    if (!program) return NULL;
    *program = (struct program){.handle = handle, .bytes = sizeof *program, .references = 1};
    program->logged_generation = trace_is_read() ? trace_generation : 0;
    objects_lock();
    object_put(OBJECT_PROGRAM, handle, (struct note){(word)program, 0});
    objects_unlock();
    return program;
}

static void keep(struct program *program, struct trace_event event, const char *path,
                 const void *content, size_t size) {
    size_t path_size = path ? strlen(path) + 1 : 0, bytes = sizeof(struct record) + path_size + size;
    struct record *record = malloc(bytes), **link = &program->first;
    if (!record) return;
    *record = (struct record){NULL, event, path_size, size};
    if (path) memcpy(record->data, path, path_size);
    if (size) memcpy(record->data + path_size, content, size);
    while (*link) link = &(*link)->next;
    *link = record;
    program->bytes += bytes;
    if (program->is_released) released_bytes += bytes;
}

static void log_all(struct program *program) {
    if (!trace_is_read() || program->logged_generation == trace_generation) return;
    program->logged_generation = trace_generation;
    for (const struct record *record = program->first; record; record = record->next)
        log_record(record->event, record->path_size ? record->data : NULL,
                   record->size ? record->data + record->path_size : NULL, record->size);
}

void record_of_build(struct trace_event event, const char *path, const void *content, size_t size) {
    if (trace_is_prepared()) {
        pthread_mutex_lock(&lock);
        int is_new = event.kind == EVENT_PROGRAM && event.type == PART_NEW;
        struct program *program = !event.value ? NULL : is_new ? create(event.value) : find(event.value);
        if (program) {
            if (program->is_built) clear(program, 1);
            log_all(program);
            keep(program, event, path, content, size);
            program->is_built = event.kind == EVENT_BUILD;
        }
        pthread_mutex_unlock(&lock);
    }
    log_record(event, path, content, size);
}

void log_kept_builds(word handle) {
    if (!trace_is_prepared()) return;
    pthread_mutex_lock(&lock);
    struct program *program = find(handle);
    if (program) log_all(program);
    pthread_mutex_unlock(&lock);
}

static void put_aside(struct program *program) {
    program->is_released = 1, released_bytes += program->bytes;
    *after_released = program, after_released = &program->next_released;
    while (released_bytes > MOST_RELEASED_BYTES && oldest_released != program) {
        struct program *oldest = oldest_released;
        oldest_released = oldest->next_released;
        if (oldest->handle) forget(oldest->handle);
        released_bytes -= oldest->bytes;
        free(oldest);
    }
}

static void count_reference(word handle, int change) {
    if (!trace_is_prepared()) return;
    pthread_mutex_lock(&lock);
    struct program *program = find(handle);
    if (program && !program->is_released && !(program->references += change)) put_aside(program);
    pthread_mutex_unlock(&lock);
}

void retain_program(struct call *call) {
    pass_on(call);
    if (!call->status) count_reference(call->a[0], 1);
}

// The count goes first, since another thread may get the same handle as soon as this one is free.
void release_program(struct call *call) {
    count_reference(call->a[0], -1);
    pass_on(call);
}

static void take_lock(void) { pthread_mutex_lock(&lock); }
static void give_lock(void) { pthread_mutex_unlock(&lock); }

// Fork takes the locks in the reverse order of these calls, so this comes after that of objects.c.
__attribute__((constructor)) static void start(void) {
    pthread_atfork(take_lock, give_lock, give_lock);
}

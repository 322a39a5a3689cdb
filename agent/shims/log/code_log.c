// Writes the log in which a shim announces run-time code. code_log.h has its format.
#include "code_log.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "own_memory.h"

// Address space only: pages are backed when written, and the agent frees those it has read.
#define CAPACITY ((uint64_t)256 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log_header *header;
// Kept apart from the header, so that a program which scribbles on it cannot misdirect a write.
static uint64_t capacity, written;
static int tried;

static void fill_in(void *log) {
    *(struct log_header *)log =
        (struct log_header){.version = 1, .pid = getpid(), .capacity = capacity};
}

static void create(void) {
    tried = 1;
    written = 0;
    if (!(capacity = shared_file_room(LOG_HEADER_BYTES, CAPACITY, LOG_HEADER_BYTES))) return;
    struct shared_file file;
    header = shared_file_create(&file, "cardprof-code-log", LOG_HEADER_BYTES + capacity, fill_in);
}

static void after_fork_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    header = NULL;
    tried = 0;
}

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

int copy_safely(void *to, const void *from, size_t size) {
    if (!size) return 1;
    struct iovec local = {to, size}, remote = {(void *)from, size};
    ssize_t got = is_sandboxed() ? -1 : process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
    if (got < 0 && are_pages_readable((uintptr_t)from, size)) {
        memcpy(to, from, size);
        return 1;
    }
    if ((size_t)got != size) memset(to, 0, size);
    return (size_t)got == size;
}

static void append(const void *data, size_t size) {
    char *ring = (char *)header + LOG_HEADER_BYTES;
    size_t at = written % capacity, first = size < capacity - at ? size : capacity - at;
    copy_safely(ring + at, data, first);
    copy_safely(ring, (const char *)data + first, size - first);
    written += size;
}

void log_open(void) {
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (!tried) create();
    pthread_mutex_unlock(&lock);
    errno = saved;
}

int log_is_closed(void) {
    return header && __atomic_load_n(&header->consumed, __ATOMIC_RELAXED) == LOG_CLOSED;
}

void log_write(enum log_kind kind, const struct log_part *parts, size_t count) {
    log_open();
    if (!header) return;
    uint64_t size = sizeof(struct log_record);
    for (size_t i = 0; i < count; i++) size += parts[i].size > capacity ? capacity : parts[i].size;

    int saved = errno;
    pthread_mutex_lock(&lock);
    uint64_t used = written - __atomic_load_n(&header->consumed, __ATOMIC_ACQUIRE);
    if (used > capacity || size > capacity - used) {
        header->dropped++;
    } else {
        struct log_record record = {kind, size, monotonic_ns()};
        append(&record, sizeof record);
        for (size_t i = 0; i < count; i++) append(parts[i].data, parts[i].size);
        __atomic_store_n(&header->written, written, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    errno = saved;
}

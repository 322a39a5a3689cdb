#include "code_log.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

// Address space only: pages are backed when written, and the agent frees those it has read.
#define CAPACITY ((uint64_t)256 << 20)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct log_header *header;
// Kept apart from the header, so that a program which scribbles on it cannot misdirect a write.
static uint64_t capacity, written;
static int tried;

static void create(void) {
    tried = 1;
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);  // Growing a file past it would raise SIGXFSZ.
    for (capacity = CAPACITY; capacity + LOG_HEADER_BYTES > limit.rlim_cur; capacity /= 2)
        if (capacity == LOG_HEADER_BYTES) return;

    size_t size = LOG_HEADER_BYTES + capacity;
    int file = memfd_create("cardprof-code-log", MFD_CLOEXEC);
    if (file < 0) return;
    void *memory = MAP_FAILED;
    if (!ftruncate(file, size)) memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
        close(file);
        return;
    }
    madvise(memory, size, MADV_DONTDUMP);
    madvise(memory, size, MADV_DONTFORK);
    header = memory;
    *header = (struct log_header){.version = 1, .pid = getpid(), .capacity = capacity};
    written = 0;
    // Only executable mappings reach the side band. The file stays open for the agent to find.
    memory = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    if (memory != MAP_FAILED) madvise(memory, 1, MADV_DONTFORK);
}

static void after_fork_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    header = NULL;
    tried = 0;
}

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

// A runtime may announce memory that it cannot read. The system call then fails where memcpy
// would kill the program.
static void copy(void *to, const void *from, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)from, size};
    ssize_t got = size ? process_vm_readv(getpid(), &local, 1, &remote, 1, 0) : 0;
    if (got < 0 && errno != EFAULT)  // A sandbox forbids the call.
        memcpy(to, from, size);
    else if ((size_t)got != size)
        memset(to, 0, size);
}

static void append(const void *data, size_t size) {
    char *ring = (char *)header + LOG_HEADER_BYTES;
    size_t at = written % capacity, first = size < capacity - at ? size : capacity - at;
    copy(ring + at, data, first);
    copy(ring, (const char *)data + first, size - first);
    written += size;
}

void log_open(void) {
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (!tried) create();
    pthread_mutex_unlock(&lock);
    errno = saved;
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
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        struct log_record record = {kind, size, now.tv_sec * 1000000000ull + now.tv_nsec};
        append(&record, sizeof record);
        for (size_t i = 0; i < count; i++) append(parts[i].data, parts[i].size);
        __atomic_store_n(&header->written, written, __ATOMIC_RELEASE);
    }
    pthread_mutex_unlock(&lock);
    errno = saved;
}

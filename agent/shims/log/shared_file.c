// Makes the memory that a shim shares with the agent, and hands it over. See shared_file.h.
#include "shared_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

int64_t clock_shift_ns;

__attribute__((constructor(101))) static void read_clock_shift(void) {
    int saved = errno;
    long long seconds, ns;
    FILE *offsets = fopen("/proc/self/timens_offsets", "re");
    if (offsets && fscanf(offsets, "monotonic %lld %lld", &seconds, &ns) == 2)
        clock_shift_ns = seconds * 1000000000 + ns;
    if (offsets) fclose(offsets);
    errno = saved;
}

size_t shared_file_room(size_t header_size, size_t size, size_t least) {
    struct rlimit limit;
    getrlimit(RLIMIT_FSIZE, &limit);  // Growing a file past it would raise SIGXFSZ.
    while (size >= least && header_size + size > limit.rlim_cur) size /= 2;
    return size >= least ? size : 0;
}

// Sends the file to the agent's socket. Linux queues the message, so this does not wait.
static void post(const char *session, int file) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = session ? strlen(session) : 0;
    if (!length || length >= sizeof address.sun_path) return;
    memcpy(address.sun_path + 1, session, length);
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (link < 0) return;

    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof file)];
    } control = {.bytes = {0}};
    control.header.cmsg_len = CMSG_LEN(sizeof file);
    control.header.cmsg_level = SOL_SOCKET;
    control.header.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    struct msghdr message = {
        .msg_iov = &(struct iovec){"", 1},
        .msg_iovlen = 1,
        .msg_control = &control,
        .msg_controllen = sizeof control,
    };
    socklen_t size = offsetof(struct sockaddr_un, sun_path) + 1 + length;
    if (!connect(link, (struct sockaddr *)&address, size)) sendmsg(link, &message, MSG_NOSIGNAL);
    close(link);
}

// Returns a new memfd, or -1. It never takes the number of a closed standard stream: the program's
// output would then overwrite it, and a daemon could not put /dev/null there.
static int new_memory_file(const char *name) {
    int file = syscall(SYS_memfd_create, name, MFD_CLOEXEC | MFD_ALLOW_SEALING);  // glibc 2.27 has it.
    if (file < 0 || file > STDERR_FILENO) return file;
    int moved = fcntl(file, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(file);
    return moved;
}

// Makes, maps and posts a file. Its descriptor stays open for the agent to find.
static void *share(struct shared_file *kept, const char *session, const char *name, size_t size,
                   file_filler *fill) {
    int file = new_memory_file(name);
    if (file < 0) return NULL;
    struct stat status;
    void *memory = MAP_FAILED;
    if (!ftruncate(file, size) && !fstat(file, &status))
        memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (memory == MAP_FAILED) {
        close(file);
        return NULL;
    }
    fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK);  // A stray truncation would turn writes into SIGBUS.
    madvise(memory, size, MADV_DONTDUMP);
    madvise(memory, size, MADV_DONTFORK);
    fill(memory);
    post(session, file);
    // Only executable mappings reach the side band.
    void *beacon = mmap(NULL, 1, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0);
    if (beacon == MAP_FAILED) beacon = NULL;
    if (beacon) madvise(beacon, 1, MADV_DONTFORK);
    *kept = (struct shared_file){file, status.st_dev, status.st_ino, beacon};
    return memory;
}

void *shared_file_create(struct shared_file *file, const char *name, size_t size, file_filler *fill) {
    return share(file, getenv(SESSION_VARIABLE), name, size, fill);
}

void *shared_file_post(const char *session, const char *name, size_t size, file_filler *fill) {
    struct shared_file file;
    void *memory = share(&file, session, name, size, fill);
    if (memory) close(file.descriptor);
    return memory;
}

static int is_still_open(const struct shared_file *file) {
    struct stat status;
    return file->inode && !fstat(file->descriptor, &status) && status.st_ino == file->inode &&
           status.st_dev == file->device;
}

void shared_file_forget(struct shared_file *file) {
    int saved = errno;
    if (is_still_open(file)) close(file->descriptor);
    *file = (struct shared_file){0};
    errno = saved;
}

enum lock_state shared_file_lock_state(const struct shared_file *file) {
    int saved = errno;
    struct flock asked = {.l_type = F_WRLCK};
    int is_known = is_still_open(file) && !syscall(SYS_fcntl, file->descriptor, F_GETLK, &asked);
    errno = saved;
    return !is_known ? LOCK_UNKNOWN : asked.l_type == F_UNLCK ? LOCK_FREE : LOCK_HELD;
}

void shared_file_wake_agent(const struct shared_file *file) {
    int saved = errno;
    if (file->beacon && !mprotect(file->beacon, 1, PROT_READ))
        mprotect(file->beacon, 1, PROT_READ | PROT_EXEC);
    errno = saved;
}

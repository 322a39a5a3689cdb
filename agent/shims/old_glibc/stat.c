// glibc has exported these only since 2.33. On 64-bit machines their structure is Linux's own.
#include <linux/fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

int stat(const char *path, void *status) {
    return syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);
}

int fstat(int file, void *status) { return syscall(SYS_fstat, file, status); }

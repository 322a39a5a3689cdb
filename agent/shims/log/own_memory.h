// Lets a shim find out whether the program's memory can be read, without a fault.
#pragma once
#include <errno.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PAGE_BYTES 4096  // No machine's pages are smaller.

// Returns whether a seccomp filter may kill this thread for process_vm_readv or process_vm_writev,
// as systemd's do. Ask before each use, because a program can install a filter at any time.
static inline int is_sandboxed(void) { return syscall(SYS_prctl, PR_GET_SECCOMP, 0, 0, 0, 0) > 0; }

// Checks a page with a system call that every program makes.
static inline int is_page_readable(uint64_t number) {
    // Linux reads this call's mask before it rejects the first argument, so nothing changes.
    return number && (!syscall(SYS_rt_sigprocmask, -1, number * PAGE_BYTES, NULL, 8) ||
                      errno == EINVAL);
}

static inline int are_pages_readable(uint64_t address, uint64_t size) {
    for (uint64_t number = address / PAGE_BYTES; number * PAGE_BYTES < address + size; number++)
        if (!is_page_readable(number)) return 0;
    return address + size >= address;
}

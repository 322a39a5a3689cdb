// Reads another process's memory, without stopping it.
#pragma once
#include <stdint.h>
#include <sys/uio.h>

// Returns how many bytes it copied, which are fewer where the mapping ends, or -1.
static inline ssize_t read_memory(uint32_t tid, uint64_t address, void *out, size_t size) {
    struct iovec local = {out, size}, remote = {(void *)(uintptr_t)address, size};
    return process_vm_readv(tid, &local, 1, &remote, 1, 0);
}

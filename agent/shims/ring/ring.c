// What Python cannot do for a perf ring: ordered loads and stores, and reading the CPU's counter.
#include <stdint.h>

#define EXPORT __attribute__((visibility("default")))

// No read of the ring's data may move before this read of its head.
EXPORT uint64_t cardprof_load_acquire(const uint64_t *head) {
    return __atomic_load_n(head, __ATOMIC_ACQUIRE);
}

// No read of the ring's data may move after this write of its tail.
EXPORT void cardprof_store_release(uint64_t *tail, uint64_t value) {
    __atomic_store_n(tail, value, __ATOMIC_RELEASE);
}

// Orders two reads that Python makes of memory that another process writes.
EXPORT void cardprof_fence(void) { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

// Returns the CPU's counter, the clock of jitdumps that set the architecture-timestamp flag.
EXPORT uint64_t cardprof_counter(void) {
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
    uint64_t value;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(value));
    return value;
#else
    return 0;
#endif
}

// Finds the rule for an address of code: in a file's tables, or else from the code itself.
#include "code.h"

#include <errno.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "eh_frame.h"
#include "log/own_memory.h"

#define MOST_GO_BETWEENS 16
#define JIT_REACH (256 << 20)  // How far apart one runtime's pieces of code are taken to lie.

struct search {
    uintptr_t address;
    struct rule *rule;
};

static uintptr_t go_betweens[MOST_GO_BETWEENS];
static uint32_t go_between_count, listers, forks;
static __thread uint32_t listings_of_this_thread;

// Linux reads the set of signals before it finds that the request makes no sense.
int is_readable(uintptr_t address) {
    address &= -8;
    return address && syscall(SYS_rt_sigprocmask, -1, address, NULL, 8) && errno == EINVAL;
}

// Calls dl_iterate_phdr, and returns its result, or -1 during a fork. glibc does not free that
// function's lock in a child, whose next dlopen would wait for ever.
static int list_files(int (*visit)(struct dl_phdr_info *, size_t, void *), void *data) {
    listings_of_this_thread++;
    __atomic_add_fetch(&listers, 1, __ATOMIC_SEQ_CST);
    int result = __atomic_load_n(&forks, __ATOMIC_SEQ_CST) ? -1 : dl_iterate_phdr(visit, data);
    __atomic_sub_fetch(&listers, 1, __ATOMIC_RELEASE);
    listings_of_this_thread--;
    return result;
}

static void before_fork(void) {
    __atomic_add_fetch(&forks, 1, __ATOMIC_SEQ_CST);
    // A signal handler may fork in the middle of its own thread's listing.
    while (__atomic_load_n(&listers, __ATOMIC_SEQ_CST) > listings_of_this_thread) sched_yield();
}

static void after_fork_in_parent(void) { __atomic_sub_fetch(&forks, 1, __ATOMIC_RELEASE); }
static void after_fork_in_child(void) { forks = 0, listers = listings_of_this_thread; }

__attribute__((constructor)) static void start(void) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int count_changes(struct dl_phdr_info *file, size_t size, void *version) {
    (void)size;
    *(uint64_t *)version =
        file->dlpi_adds + file->dlpi_subs + __atomic_load_n(&go_between_count, __ATOMIC_ACQUIRE);
    return 1;
}

uint64_t code_version(void) {
    uint64_t version = 0;
    list_files(count_changes, &version);
    return version;
}

void code_add_go_between(const void *address) {
    for (int i = 0; i < MOST_GO_BETWEENS; i++) {
        uintptr_t known = 0;
        if (__atomic_compare_exchange_n(&go_betweens[i], &known, (uintptr_t)address, 0,
                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED) ||
            known == (uintptr_t)address)
            break;
    }
    __atomic_add_fetch(&go_between_count, 1, __ATOMIC_RELEASE);
}

static const ElfW(Phdr) *segment_with(const struct dl_phdr_info *file, uintptr_t address) {
    for (const ElfW(Phdr) *part = file->dlpi_phdr; part < file->dlpi_phdr + file->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && address - file->dlpi_addr - part->p_vaddr < part->p_memsz)
            return part;
    return NULL;
}

static enum owner owner_of(const struct dl_phdr_info *file) {
    if (segment_with(file, (uintptr_t)owner_of)) return OWNER_SHIM;
    for (int i = 0; i < MOST_GO_BETWEENS; i++) {
        uintptr_t address = __atomic_load_n(&go_betweens[i], __ATOMIC_RELAXED);
        if (address && segment_with(file, address)) return OWNER_GO_BETWEEN;
    }
    return OWNER_PROGRAM;
}

// Copies 8 bytes of code, and returns whether it could.
static int read_code(uintptr_t address, uint8_t code[8]) {
    if (!is_readable(address) || !is_readable(address + 7)) return 0;
    memcpy(code, (const void *)address, 8);
    return 1;
}

// Notes what the code around a return address says of its frame.
static void look_at_call(const struct dl_phdr_info *file, uintptr_t next, struct rule *rule) {
    uint8_t code[8];
    int32_t last;
    if (!read_code(next - 8, code)) return;
    memcpy(&last, code + 4, 4);
#if defined(__x86_64__)
    rule->follows_direct_call = code[3] == 0xe8 && segment_with(file, next + last);
#else
    (void)file;
    rule->follows_direct_call = (uint32_t)last >> 26 == 0x25;  // bl
#endif
}

// The loader unmaps no file while this runs.
static int search_file(struct dl_phdr_info *file, size_t size, void *data) {
    (void)size;
    struct search *search = data;
    if (!segment_with(file, search->address)) return 0;
    search->rule->owner = owner_of(file);
    for (int i = 0; i < file->dlpi_phnum; i++) {
        if (file->dlpi_phdr[i].p_type != PT_GNU_EH_FRAME) continue;
        uintptr_t index = file->dlpi_addr + file->dlpi_phdr[i].p_vaddr;
        const ElfW(Phdr) *segment = segment_with(file, index);
        if (segment && is_readable(index))
            eh_frame_rule((const uint8_t *)index, (const uint8_t *)file->dlpi_addr + segment->p_vaddr,
                          segment->p_memsz, search->address, search->rule);
    }
    look_at_call(file, search->address + 1, search->rule);
    return 1;
}

// Code that was made at run time is taken to keep a frame pointer.
static void guess(uintptr_t next, struct rule *rule) {
    uint8_t code[8];
    if (!read_code(next, code)) return;
    *rule = (struct rule){.kind = RULE_GUESS, .cfa_register = FRAME_POINTER, .cfa_offset = 16};
    rule->places[RETURN_ADDRESS] = AT_CFA, OFFSET_OF(rule, RETURN_ADDRESS) = -8;
#if defined(__x86_64__)
    // A trampoline such as CPython's keeps none, and goes on with `add $N, %rsp` and `ret`.
    if (!memcmp(code, "\x48\x83\xc4", 3) && code[3] < 0x80 && code[4] == 0xc3) {
        rule->cfa_register = STACK_POINTER, rule->cfa_offset = code[3] + 8;
        return;
    }
#endif
    rule->places[FRAME_POINTER] = AT_CFA, OFFSET_OF(rule, FRAME_POINTER) = -16;
    rule->places[BASE] = LOST;
}

// On arm64, the code that returns from a signal handler has no table: mov x8, #139, and svc 0.
static int returns_from_signal(uintptr_t address) {
#if defined(__aarch64__)
    uint8_t code[8];
    return read_code(address, code) && !memcmp(code, "\x68\x11\x80\xd2\x01\x00\x00\xd4", 8);
#else
    (void)address;
    return 0;
#endif
}

int code_rule(uintptr_t address, struct rule *rule) {
    *rule = (struct rule){.kind = RULE_UNKNOWN};
    int found = list_files(search_file, &(struct search){address, rule});
    if (!found) guess(address + 1, rule);
    if (returns_from_signal(address + 1)) rule->kind = RULE_SIGNAL;
    return found >= 0;
}

// Returns whether these bytes may end with a call.
static int end_with_call(const uint8_t code[8]) {
#if defined(__x86_64__)
    for (int size = 2; size <= 7; size++) {
        const uint8_t *call = code + 8 - size;
        int mode = call[1] >> 6, base = call[1] & 7, has_index = mode != 3 && base == 4;
        if (has_index && size > 2) base = call[2] & 7;
        int offset_size = mode == 1 ? 1 : mode == 2 || (!mode && base == 5) ? 4 : 0;
        if (call[0] == 0xff && (call[1] >> 3 & 7) == 2 && size == 2 + has_index + offset_size) return 1;
    }
    return code[3] == 0xe8;
#else
    uint32_t last;
    memcpy(&last, code + 4, 4);
    return last >> 26 == 0x25 || (last & 0xfefff000) == 0xd63f0000;  // bl, or any blr
#endif
}

enum finding { IN_NO_FILE, NOT_AFTER_CALL, AFTER_CALL };

static int search_call(struct dl_phdr_info *file, size_t size, void *word) {
    (void)size;
    uint8_t code[8];
    const ElfW(Phdr) *segment = segment_with(file, *(uintptr_t *)word - 1);
    if (!segment) return IN_NO_FILE;
    int is_code = segment->p_flags & PF_X && read_code(*(uintptr_t *)word - 8, code);
    return is_code && end_with_call(code) ? AFTER_CALL : NOT_AFTER_CALL;
}

int code_may_return_to(uintptr_t word, uintptr_t from) {
    int found = list_files(search_call, &word);
    if (found) return found != NOT_AFTER_CALL;
    if (word - from + JIT_REACH > 2 * JIT_REACH || !is_readable(word - 8)) return 0;
    // It may point to data, which another thread can unmap at any moment.
    uint8_t code[8];
    struct iovec local = {code, sizeof code}, remote = {(void *)(word - 8), sizeof code};
    if (is_sandboxed() || syscall(SYS_process_vm_readv, getpid(), &local, 1, &remote, 1, 0) < 0) return 1;
    return end_with_call(code);
}

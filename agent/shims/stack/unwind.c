// Walks the calling thread's native stack, by rules that it keeps for each return address.
#include "unwind.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <ucontext.h>

#include "code.h"

#define SMALLEST_PAGE 4096
#define LARGEST_GUESSED_FRAME (64 << 10)
// Without a limit on its size, the main thread's stack is said to reach down to the heap.
#define MOST_TRUSTED_BYTES (256 << 20)

// The memory that a walk may read. Outside the used part of the thread's own stack, as on that of
// a coroutine or a signal handler, it asks Linux about each page.
struct memory {
    uintptr_t low, size, readable_page;
};

// A register whose value is not known is 0.
struct registers {
    uintptr_t pc, sp, fp, base, link;
};

static __thread struct {
    uintptr_t low, high;
    int is_known;
} thread_stack;

SELDOM static void find_thread_stack(void) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    thread_stack.is_known = 1;
    if (pthread_getattr_np(pthread_self(), &attributes)) return;
    if (!pthread_attr_getstack(&attributes, &low, &size)) {
        thread_stack.high = (uintptr_t)low + size;
        thread_stack.low = thread_stack.high - (size < MOST_TRUSTED_BYTES ? size : MOST_TRUSTED_BYTES);
    }
    pthread_attr_destroy(&attributes);
}

static struct memory memory_above(uintptr_t sp) {
    if (!thread_stack.is_known) find_thread_stack();
    int is_on_it = sp >= thread_stack.low && sp + 8 <= thread_stack.high;
    return (struct memory){sp, is_on_it ? thread_stack.high - sp - 7 : 0, 1};
}

// Returns the word at an address, or 0 if there is none.
static inline uintptr_t word_at(struct memory *memory, uintptr_t address) {
    if (__builtin_expect(address - memory->low >= memory->size, 0)) {
        uintptr_t page = address & -SMALLEST_PAGE;
        if (address % 8 || (page != memory->readable_page && !is_readable(page))) return 0;
        memory->readable_page = page;
    }
    uintptr_t word;
    memcpy(&word, (const void *)address, sizeof word);
    return word;
}

static inline uintptr_t without_signature(uintptr_t address) {
#if defined(__aarch64__)
    register uintptr_t link __asm__("x30") = address;
    __asm__("hint #7" : "+r"(link));  // xpaclri, which older processors ignore.
    address = link;
#endif
    return address;
}

SELDOM static void forget_rules(struct unwinder *unwinder) {
    memset(unwinder->rules, 0, (unwinder->rule_count + 1) * sizeof *unwinder->rules);
    memset(unwinder->index, 0, sizeof unwinder->index);
    unwinder->rule_count = 0;
}

// Returns the place in the index that has this address's rule, or else the empty one that is for it.
static inline uint16_t *place_of(struct unwinder *unwinder, uintptr_t address) {
    size_t at = address * 0x9e3779b97f4a7c15ull >> (64 - RULE_INDEX_BITS);
    while (unwinder->index[at] && unwinder->rules[unwinder->index[at]].address != address)
        at = (at + 1) % (1 << RULE_INDEX_BITS);
    return &unwinder->index[at];
}

// Returns NULL if the rule cannot be found just now.
SELDOM static struct known_rule *learn(struct unwinder *unwinder, uintptr_t address) {
    struct rule rule;
    if (!code_rule(address, &rule)) return NULL;
    if (unwinder->rule_count == MOST_RULES) forget_rules(unwinder);
    uint16_t *place = place_of(unwinder, address);
    if (!*place) *place = ++unwinder->rule_count;
    unwinder->rules[*place] = (struct known_rule){address, rule};
    return &unwinder->rules[*place];
}

static inline struct known_rule *rule_at(struct unwinder *unwinder, uintptr_t address,
                                         struct known_rule *callee) {
    if (__builtin_expect(callee[1].address == address, 1)) return callee + 1;
    uint16_t number = *place_of(unwinder, address);
    if (!number) return learn(unwinder, address);
    for (int ahead = 2; ahead <= 8; ahead += 2) __builtin_prefetch(&unwinder->rules[number] + ahead);
    return &unwinder->rules[number];
}

// Chooses without a branch, since the processor cannot foresee what each frame's rule says.
static inline uintptr_t either(int condition, uintptr_t yes, uintptr_t no) {
    uintptr_t mask = -(uintptr_t)condition;
    __asm__("" : "+r"(mask));
    return (yes & mask) | (no & ~mask);
}

static inline uintptr_t restored(struct memory *memory, const struct rule *rule, enum followed which,
                                 uintptr_t cfa, uintptr_t fp, uintptr_t value) {
    enum place place = rule->places[which];
    if (__builtin_expect(place > AT_CFA, 0))
        return place == LOST ? 0 : word_at(memory, fp + OFFSET_OF(rule, which));
    uintptr_t saved = word_at(memory, cfa + either(place == AT_CFA, OFFSET_OF(rule, which), -8));
    return either(place == AT_CFA, saved, value);
}

// Returns the caller's registers. Its pc is 0 if they are not known.
static inline struct registers step(struct memory *memory, const struct rule *rule,
                                    struct registers now) {
    uintptr_t base = either(rule->cfa_register == STACK_POINTER, now.sp,
                            either(rule->cfa_register == FRAME_POINTER, now.fp, now.base));
    uintptr_t cfa = base + rule->cfa_offset;
    if (rule->is_cfa_in_memory) cfa = word_at(memory, cfa);
    // Only an interrupted function on arm64, whose link register is known, may have no frame.
    if (cfa < now.sp || (cfa == now.sp && !now.link)) return (struct registers){0};
    return (struct registers){
        .pc = without_signature(restored(memory, rule, RETURN_ADDRESS, cfa, now.fp, now.link)),
        .sp = cfa,
        .fp = restored(memory, rule, FRAME_POINTER, cfa, now.fp, now.fp),
        .base = restored(memory, rule, BASE, cfa, now.fp, now.base),
    };
}

static int keeps_frame_pointer(uintptr_t address) {
#if defined(__x86_64__)
    struct rule rule;
    return !code_rule(address, &rule) || rule.kind != RULE_TABLE || rule.cfa_register == FRAME_POINTER;
#else
    (void)address;
    return 1;  // Its table need not say so.
#endif
}

// Returns whether run-time code's frame pointer may be a caller's. That caller's own call would then
// have left a return address between the two pointers.
SELDOM static int may_hide_caller(struct memory memory, struct registers now) {
    if (now.fp - now.sp > LARGEST_GUESSED_FRAME) return 1;
    for (uintptr_t at = now.sp; at < now.fp; at += 8) {
        uintptr_t word = without_signature(word_at(&memory, at));
        if (word < SMALLEST_PAGE || word - memory.low < memory.size) continue;
        if (code_may_return_to(word, now.pc) && keeps_frame_pointer(word - 1)) return 1;
    }
    return 0;
}

// Returns the registers that Linux saved in the signal frame at `sp`.
SELDOM static struct registers interrupted(struct memory memory, uintptr_t sp) {
#define SAVED(field) word_at(&memory, context + offsetof(ucontext_t, uc_mcontext.field))
#if defined(__x86_64__)
    uintptr_t context = sp;
    return (struct registers){SAVED(gregs[REG_RIP]), SAVED(gregs[REG_RSP]), SAVED(gregs[REG_RBP]),
                              SAVED(gregs[REG_RBX]), 0};
#else
    uintptr_t context = sp + sizeof(siginfo_t);
    return (struct registers){SAVED(pc), SAVED(sp), SAVED(regs[29]), SAVED(regs[19]),
                              SAVED(regs[30])};
#endif
}

static void forget_old_rules(struct unwinder *unwinder) {
    uint64_t version = code_version();
    if (!version || version == unwinder->version) return;
    if (unwinder->version) forget_rules(unwinder);
    unwinder->version = version;
}

// Its own frame must stay in place while it walks, so it cannot be inlined.
__attribute__((noinline)) void unwind(struct unwinder *unwinder) {
    // Each step needs the one before, so the walk would wait for its cache misses one by one. The
    // latest stack has most of this one's frames, and those can be fetched all at once.
    for (size_t i = 0; i < unwinder->count; i++)
        __builtin_prefetch((const void *)(unwinder->stack_pointers[i] - 8));
    forget_old_rules(unwinder);
    struct registers now = {0};
#if defined(__x86_64__)
    __asm__ volatile("lea 0(%%rip), %0; mov %%rsp, %1; mov %%rbp, %2; mov %%rbx, %3"
                     : "=a"(now.pc), "=c"(now.sp), "=d"(now.fp), "=S"(now.base));
#else
    __asm__ volatile("mov %2, x29; mov %3, x19; mov %1, sp; adr %0, ."
                     : "=r"(now.pc), "=r"(now.sp), "=r"(now.fp), "=r"(now.base));
#endif
    struct memory memory = memory_above(now.sp);
    size_t count = 0, sure_count = SIZE_MAX;  // The frames after a guess are not sure.
    struct known_rule *known = unwinder->rules;
    uintptr_t latest_guess = 0;
    enum stack_end end = STACK_TOO_DEEP;
    int follows_guess = 0;
    for (int steps = 0; steps < MAX_NATIVE_FRAMES; steps++) {
        known = rule_at(unwinder, now.pc, known);
        // A wrong frame pointer is an outer frame's, and would skip the real caller.
        // Without a rule, it is not even known whether the frame is the shim's.
        if (!known || (follows_guess && known->rule.follows_direct_call)) {
            end = STACK_NO_RULE;
            break;
        }
        const struct rule *rule = &known->rule;
        __builtin_prefetch(known + 10);
        if (rule->owner == OWNER_PROGRAM || (rule->owner == OWNER_GO_BETWEEN && count))
            unwinder->addresses[count] = now.pc, unwinder->stack_pointers[count++] = now.sp;
        if (__builtin_expect(rule->kind == RULE_TABLE, 1) ||
            (rule->kind == RULE_GUESS &&
             (rule->cfa_register != FRAME_POINTER || !may_hide_caller(memory, now)))) {
            now = step(&memory, rule, now);
            if (now.pc) now.pc--;
        } else if (rule->kind == RULE_SIGNAL) {
            now = interrupted(memory, now.sp);
        } else {
            now.pc = 0;
        }
        if ((follows_guess = rule->kind == RULE_GUESS)) {
            latest_guess = known->address;
            if (sure_count == SIZE_MAX) sure_count = count;
        }
        if (!now.pc) {
            end = rule->kind == RULE_OUTERMOST ? STACK_WHOLE : STACK_NO_RULE;
            break;
        }
    }
    if (end == STACK_NO_RULE && latest_guess) {
        count = sure_count;
        learn(unwinder, latest_guess);  // Other code may have taken its place since.
    }
    unwinder->count = count, unwinder->end = end;
}

// Takes a call's stack, and logs it if it is new.
#include "stack.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "code.h"
#include "merge.h"

#define SWITCH_VARIABLE "CARDPROF_LAUNCH_STACKS"
#define WALKERS 256
#define STACK_SETS 4096
#define STACKS_A_SET 4

// All that taking a stack needs. Threads borrow walkers, so that a short-lived thread finds the
// rules that others have learnt, and a signal handler never finds one half changed. In a forked
// child, those that other threads had borrowed stay taken.
struct walker {
    struct unwinder unwinder;
    // The stacks that were logged lately, the newer first. One that drops out is logged again.
    _Alignas(64) struct logged {
        uint64_t hash;
        text_id id;
    } logged[STACK_SETS][STACKS_A_SET];
    struct trace_frame frames[MAX_FRAMES];
    struct merger merger;
    uint32_t generation, is_turned_off;
};

static struct slot {
    _Alignas(128) struct walker *walker;
    char is_taken;
} slots[WALKERS];

static __thread uint32_t latest_slot;
static text_id last_id;

static int take(struct slot *slot) {
    return !__atomic_test_and_set(&slot->is_taken, __ATOMIC_ACQUIRE);
}

SELDOM static struct slot *take_any(void) {
    for (uint32_t i = 0; i < WALKERS; i++)
        if (take(&slots[i])) return &slots[latest_slot = i];
    return NULL;
}

SELDOM static struct walker *new_walker(void) {
    void *memory = mmap(NULL, sizeof(struct walker), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static uint64_t mix(uint64_t hash, uint64_t word) {
    __uint128_t product = (__uint128_t)(hash ^ word) * 0x9e3779b97f4a7c15ull;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

// Stacks are told apart by this hash alone. Among a million, two are mistaken for each other in one
// of thirty million recordings.
static uint64_t hash_of(const struct trace_stack *stack, const struct trace_frame *frames) {
    uint64_t hash = mix(mix(trace_generation, 0), (uint64_t)stack->name << 32 | stack->end);
    for (size_t i = 0; i < stack->count; i++)
        hash = mix(hash, frames[i].place + ((uint64_t)frames[i].line << 40));
    return mix(hash, stack->count);
}

SELDOM static text_id log_stack(struct logged set[STACKS_A_SET], uint64_t hash,
                                struct trace_stack *stack, const struct trace_frame *frames) {
    stack->id = __atomic_add_fetch(&last_id, 1, __ATOMIC_RELAXED);
    stack->monotonic_ns = monotonic_ns();
    if (!trace_stack(stack, frames)) return 0;
    memmove(set + 1, set, (STACKS_A_SET - 1) * sizeof *set);
    set[0] = (struct logged){hash, stack->id};
    return stack->id;
}

static text_id walk(struct walker *walker, text_id name) {
    struct trace_stack stack = {.name = name, .end = STACK_TURNED_OFF};
    if (walker->generation != trace_generation) {
        const char *value = trace_setting(SWITCH_VARIABLE);
        walker->generation = trace_generation, walker->is_turned_off = value && !strcmp(value, "0");
    }
    if (!walker->is_turned_off) {
        unwind(&walker->unwinder);
        stack.end = walker->unwinder.end;
        stack.count = merge_frames(&walker->merger, &walker->unwinder, walker->frames);
    }
    uint64_t hash = hash_of(&stack, walker->frames);
    struct logged *set = walker->logged[hash % STACK_SETS];
    for (int i = 0; i < STACKS_A_SET; i++)
        if (set[i].hash == hash) return set[i].id;
    return log_stack(set, hash, &stack, walker->frames);
}

text_id stack_of_call(text_id name) {
    struct slot *slot = &slots[latest_slot];
    if (!trace_is_on() || (!take(slot) && !(slot = take_any()))) return 0;
    int saved = errno;
    if (!slot->walker) slot->walker = new_walker();
    text_id id = slot->walker ? walk(slot->walker, name) : 0;
    errno = saved;
    __atomic_clear(&slot->is_taken, __ATOMIC_RELEASE);
    return id;
}

void stack_leave_out(const void *address) { code_add_go_between(address); }

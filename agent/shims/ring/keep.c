#include "keep.h"

#define ORDINARY_CHAIN_ENTRIES 2048  // A longer call chain would leave no room for a stack.

// How many words into a ucontext_t its program counter is.
#if defined(__aarch64__)
#define SIGNAL_COUNTER_WORDS 55
#else
#define SIGNAL_COUNTER_WORDS 21
#endif

// Removes the code with which arm64 signs a return address.
static inline uint64_t unsigned_address(uint64_t value) {
#if defined(__aarch64__)
    register uint64_t link __asm__("x30") = value;
    __asm__("hint #7" : "+r"(link));  // XPACLRI, which a CPU without signing ignores.
    return link;
#else
    return value;
#endif
}

// What decides whether a word is kept.
struct sieve {
    struct code_map *map;
    const struct process *process;
    uint64_t code_start, code_span;  // All of the process's code is within these.
    uint64_t stack_start, stack_span;
    uint64_t outer_frame;  // The first frame record beyond the copy, or else `stack_start`.
};

static struct sieve sieve_for(struct code_map *map, const struct process *process) {
    struct sieve sieve = {.map = map, .process = process};
    if (process->count) {
        sieve.code_start = process->ranges[0].start;
        sieve.code_span = process->ranges[process->count - 1].end - sieve.code_start;
    }
    return sieve;
}

// Returns the address in code that a word stands for, or 0.
static inline uint64_t as_code(const struct sieve *sieve, uint64_t value) {
    value = unsigned_address(value);
    if (value - sieve->code_start >= sieve->code_span || value > VALUE_MASK) return 0;
    return is_code(sieve->map, sieve->process, value) ? value : 0;
}

// Returns the return address that a word may stand for, or 0.
static inline uint64_t as_return_address(const struct sieve *sieve, uint64_t value) {
    const struct process *process = sieve->process;
    if (!(value = as_code(sieve, value)) || value >> LOW_ADDRESS_BITS) return value;
    return can_return_to(&sieve->map->low_pages, process->pid, process->image, value) ? value : 0;
}

// Returns whether a word of the stack is the program counter in a signal's frame, where it may be
// any address in code. There it follows the stack pointer, in a ucontext_t with few flags and no link.
static int is_in_signal_frame(const struct sieve *sieve, const struct copy *copy, uint64_t index) {
    if (index < SIGNAL_COUNTER_WORDS) return 0;
    uint64_t stack_pointer = word(copy->stack, index - 1), start = index - SIGNAL_COUNTER_WORDS;
    uint64_t flags = word(copy->stack, start), link = word(copy->stack, start + 1);
    return stack_pointer - sieve->stack_start <= sieve->stack_span && flags < 8 && !link &&
           stack_pointer - sieve->stack_start > 8 * index;
}

// Returns what is kept of a word, or 0.
static inline uint64_t kept(const struct sieve *sieve, uint64_t value) {
    if (value - sieve->stack_start <= sieve->stack_span || value == sieve->outer_frame)
        return value <= VALUE_MASK ? value : 0;
    return as_return_address(sieve, value);
}

static uint64_t register_of(const struct copy *copy, unsigned number) {
    if (!(copy->register_mask >> number & 1)) return 0;
    uint64_t before = copy->register_mask & (((uint64_t)1 << number) - 1);
    return word(copy->registers, __builtin_popcountll(before));
}

// Follows the frame pointers through the copy, as Linux did. If they lead beyond it, this sets
// `outer_frame`, and returns the number of the chain's entry that was found there.
static uint64_t find_outer_frames(struct sieve *sieve, const struct copy *copy) {
    uint64_t frame = register_of(copy, FP_REGISTER), entry = 0;
    for (; entry < copy->chain_size && frame >= sieve->stack_start && frame % 8 == 0; entry++) {
        uint64_t index = (frame - sieve->stack_start) / 8;
        if (index + 1 >= copy->stack_words) {
            if (!as_return_address(sieve, word(copy->chain, entry))) break;
            sieve->outer_frame = frame;
            return entry;
        }
        if (unsigned_address(word(copy->stack, index + 1)) != word(copy->chain, entry)) break;
        frame = word(copy->stack, index);
    }
    return copy->chain_size;
}

uint64_t *keep_stack(struct code_map *map, const struct process *process, const struct copy *copy,
                     uint64_t *out) {
    struct sparse_stack head = {.abi = copy->abi};
    uint64_t *at = out + sizeof head / 8;
    struct sieve sieve = sieve_for(map, process);
    sieve.outer_frame = sieve.stack_start = register_of(copy, SP_REGISTER);
    sieve.stack_span = 8 * copy->stack_words;
    uint64_t outer = find_outer_frames(&sieve, copy);

    for (unsigned number = 0; ALL_REGISTERS >> number; number++) {
        uint64_t value = register_of(copy, number);
        if (number != PC_REGISTER) value = kept(&sieve, value);
        if (value) *at++ = value, head.register_mask |= (uint64_t)1 << number;
    }

    uint64_t *first = at, next = 0, index = 0;
    for (; index < copy->stack_words && at < first + MOST_KEPT_WORDS; index++) {
        uint64_t found = word(copy->stack, index), value = kept(&sieve, found);
        if (!value && !(found >> LOW_ADDRESS_BITS) && as_code(&sieve, found) &&
            is_in_signal_frame(&sieve, copy, index))
            value = found;
        if (value) *at++ = (index - next) << VALUE_BITS | value, next = index + 1;
    }
    head.copied_words = index, head.kept_words = at - first;

    for (; outer < copy->chain_size && head.outer_frames < MOST_OUTER_FRAMES; outer++) {
        uint64_t address = as_return_address(&sieve, word(copy->chain, outer));
        if (!address) break;
        if (!head.outer_frames++) *at++ = sieve.outer_frame;
        *at++ = address;
    }
    memcpy(out, &head, sizeof head);
    return at;
}

// Reads the registers and the stack that follow a call chain. They are absent for Linux's threads.
static struct copy copy_at(struct words fields) {
    struct copy copy = {.abi = word(fields, 0)};
    if (copy.abi != PERF_SAMPLE_REGS_ABI_64) return copy;
    copy.register_mask = ALL_REGISTERS;
    copy.registers = skipping(fields, 1);
    fields = skipping(copy.registers, __builtin_popcountll(ALL_REGISTERS));
    uint64_t room = word(fields, 0) / 8;
    copy.stack = skipping(fields, 1);
    copy.stack_words = room ? word(copy.stack, room) / 8 : 0;
    if (copy.stack_words > MOST_COPIED_WORDS) copy.stack_words = MOST_COPIED_WORDS;
    return copy;
}

uint64_t *keep_sample(struct code_map *map, struct sample_layout layout, struct words record,
                      uint64_t *out, uint64_t *abi) {
    struct perf_event_header header = header_of(record);
    uint64_t *at = out, size = word(record, layout.chain), user = 0;
    struct words chain = skipping(record, layout.chain + 1);
    int has_copy = layout.chain + 1 + size < length_of(record);
    struct copy copy = has_copy ? copy_at(skipping(chain, size)) : (struct copy){0};
    const struct process *process = process_of(map, word(record, layout.task));
    if (has_copy && size > ORDINARY_CHAIN_ENTRIES) size = ORDINARY_CHAIN_ENTRIES;

    for (uint32_t i = 0; i <= layout.chain; i++) *at++ = word(record, i);
    while (user < size && word(chain, user) != (uint64_t)PERF_CONTEXT_USER) *at++ = word(chain, user++);
    // The user's part starts with its marker and the program counter. Linux takes the rest from
    // wherever the frame pointer leads, which in code without one is the program's data.
    if (copy.register_mask) {
        copy.chain = skipping(chain, user + 2);
        copy.chain_size = user + 2 < size ? size - user - 2 : 0;
    } else {
        struct sieve sieve = sieve_for(map, process);
        for (uint64_t i = user; i < size; i++) {
            uint64_t address = i < user + 2 ? word(chain, i) : as_return_address(&sieve, word(chain, i));
            *at++ = address ? address : NO_CODE;
        }
    }
    out[layout.chain] = at - out - layout.chain - 1;

    if (has_copy) {
        at = keep_stack(map, process, &copy, at);
        header.misc |= SPARSE_SAMPLE;
        *abi = copy.abi;
    }
    header.misc &= ~LONG_RECORD, header.size = 8 * (at - out);
    memcpy(out, &header, sizeof header);
    return at;
}

#include "keep.h"

#include <sys/param.h>

#define ORDINARY_CHAIN_ENTRIES 2048  // A longer call chain would leave no room for a stack.
#define BLOCK_WORDS 512
#define FETCHED_WORDS 2048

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
static inline int is_in_signal_frame(const struct sieve *sieve, const struct copy *copy, uint64_t index) {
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

// Lists the places of the words that lie within `span` from `lowest`, and returns their number. It
// has no branch on a word, since most of a copy is no address, and which part cannot be predicted.
static inline unsigned list_within(const uint64_t *words, unsigned count, uint64_t lowest,
                                   uint64_t span, uint16_t *places) {
    size_t listed = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++) {
        places[listed] = i;
        listed += unsigned_address(words[i]) - lowest <= span;
    }
    return listed;
}

// Returns how many words of a copy can belong to frames. Above those of a process's first thread lie
// its arguments and its environment, which are often most of the copy.
static uint64_t words_of_frames(const struct sieve *sieve, const struct copy *copy) {
    uint64_t all = copy->stack_words, end = (sieve->process->initial_stack - sieve->stack_start) / 8;
    if (!sieve->process->initial_stack || end >= all) return all;
    // /proc may have spoken of a later program. This one's count and list of arguments must be there.
    uint64_t count = word(copy->stack, end);
    if (!count || count >= all - end - 1 || word(copy->stack, end + 1 + count)) return all;
    uint64_t first = word(copy->stack, end + 1);
    return first > sieve->process->initial_stack && first <= VALUE_MASK ? end : all;
}

// Writes what is kept of a copy's first `length` words from `at` on, and returns its end.
static uint64_t *keep_words(const struct sieve sieve, const struct copy *copy, uint64_t length,
                            uint64_t *at, struct sparse_stack *head) {
    // No word outside these is kept.
    uint64_t lowest = MIN(sieve.code_start, sieve.stack_start);
    uint64_t highest = MAX(sieve.code_start + sieve.code_span,
                           MAX(sieve.stack_start + sieve.stack_span, sieve.outer_frame));
    uint64_t *first = at, next = 0;
    head->copied_words = copy->stack_words;
    for (uint64_t start = 0, size; start < length; start += size) {
        uint64_t place = (copy->stack.first + start) & copy->stack.wrap;
        const uint64_t *block = copy->stack.base + place;
        uint16_t places[BLOCK_WORDS];
        size = MIN(MIN(length - start, BLOCK_WORDS) - 1, copy->stack.wrap - place) + 1;
        unsigned count = list_within(block, size, lowest, highest - lowest, places);
        for (unsigned i = 0; i < count; i++) {
            uint64_t index = start + places[i], found = block[places[i]], value = kept(&sieve, found);
            if (!value && !(found >> LOW_ADDRESS_BITS) && as_code(&sieve, found) &&
                is_in_signal_frame(&sieve, copy, index))
                value = found;
            if (!value) continue;
            *at++ = (index - next) << VALUE_BITS | value, next = index + 1;
            if (at < first + MOST_KEPT_WORDS) continue;
            length = head->copied_words = next;
            break;
        }
    }
    head->kept_words = at - first;
    return at;
}

uint64_t *keep_stack(struct code_map *map, const struct process *process, const struct copy *copy,
                     uint64_t *out) {
    struct sparse_stack head = {.abi = copy->abi};
    uint64_t *at = out + sizeof head / 8;
    struct sieve sieve = sieve_for(map, process);
    sieve.outer_frame = sieve.stack_start = register_of(copy, SP_REGISTER);
    sieve.stack_span = 8 * copy->stack_words;
    uint64_t length = words_of_frames(&sieve, copy);
    // Another CPU has written the copy. Following its frame pointers would wait for each in turn.
    for (uint64_t i = 0; i < length && i < FETCHED_WORDS; i += 8)
        __builtin_prefetch(&copy->stack.base[(copy->stack.first + i) & copy->stack.wrap]);
    uint64_t outer = find_outer_frames(&sieve, copy);

    for (unsigned number = 0; ALL_REGISTERS >> number; number++) {
        uint64_t value = register_of(copy, number);
        if (number != PC_REGISTER) value = kept(&sieve, value);
        if (value) *at++ = value, head.register_mask |= (uint64_t)1 << number;
    }

    at = keep_words(sieve, copy, length, at, &head);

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
    if (copy.stack_words < room) copy.early_end = register_of(&copy, SP_REGISTER) + 8 * copy.stack_words;
    if (copy.stack_words > MOST_COPIED_WORDS) copy.stack_words = MOST_COPIED_WORDS;
    return copy;
}

uint64_t *keep_sample(struct code_map *map, struct sample_layout layout, struct words record,
                      uint64_t *out, struct copy *copied) {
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
        *copied = copy;
    }
    header.misc &= ~LONG_RECORD, header.size = 8 * (at - out);
    memcpy(out, &header, sizeof header);
    return at;
}

#include "calls.h"

#include <stdlib.h>

#define MOST_WITNESSES 128
#define LONGEST_INSTRUCTION 24  // With the caches that follow it.
// The next instruction's address is saved within this many bytes below the interpreter's own frame.
#define SAVED_WITHIN 768
#define LONGEST_MEMORY_NS 250000000
#define FILTER_BITS 4096

// The registers that a function must preserve, by perf's order.
#ifdef __aarch64__
#define PRESERVED 0x3ff80000
#else
#define PRESERVED 0x1e042
#endif

struct witness {
    uint64_t address, value;  // An address below PYTHON_REGISTERS is a register's number.
};

struct call {
    uint64_t time_ns, hash, instruction;
    uint32_t witness_count, frame_count;
    struct witness witnesses[];  // The frames follow.
};

static const struct python_frame *frames_in(const struct call *call) {
    return (const struct python_frame *)(call->witnesses + call->witness_count);
}

static int follows(uint64_t value, uint64_t instruction) {
    return instruction && value - instruction < LONGEST_INSTRUCTION;
}

// Lists the witnesses, outermost first. Returns 0 unless the innermost frame has one.
static size_t find_witnesses(const struct python_sample *sample, const struct python_frame *frames,
                             const uint64_t *instructions, const uint64_t *stack,
                             struct witness *found) {
    uint8_t may_follow[FILTER_BITS / 8] = {0};
    for (size_t i = 0; i < sample->frame_count; i++)
        for (uint64_t block = instructions[i] / 32;
             block <= (instructions[i] + LONGEST_INSTRUCTION) / 32; block++)
            may_follow[block % FILTER_BITS / 8] |= 1 << block % 8;

    uint64_t bottom = sample->registers[PYTHON_SP], interpreter = frames[0].stack_address;
    size_t count = 0, innermost = 0;
    for (size_t index = sample->stack_size / 8; index--;) {
        uint64_t value = stack[index], address = bottom + 8 * index;
        if (address + SAVED_WITHIN < interpreter) break;
        int is_witness = value == sample->innermost_frame;
        if (may_follow[value / 32 % FILTER_BITS / 8] >> value / 32 % 8 & 1)
            for (size_t i = 0; i < sample->frame_count && !is_witness; i++)
                is_witness = follows(value, instructions[i]);
        if (!is_witness) continue;
        if (count + PYTHON_REGISTERS == MOST_WITNESSES) return 0;
        found[count++] = (struct witness){address, value};
        if (follows(value, instructions[0])) {
            innermost++;
            if (!frames[0].stack_address) interpreter = address;
        }
    }
    // A register that still holds it has not been saved, so any copy on the stack may be stale.
    for (unsigned number = 0; number < PYTHON_REGISTERS; number++)
        if ((uint64_t)PRESERVED >> number & 1 &&
            follows(sample->registers[number], instructions[0]))
            found[count++] = (struct witness){number, sample->registers[number]}, innermost++;
    return innermost ? count : 0;
}

static uint64_t hash_of(uint64_t hash, const void *words, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word;
        memcpy(&word, (const uint8_t *)words + at, 8);
        hash = ((hash ^ hash >> 31) + word) * 0x9e3779b97f4a7c15;
    }
    return hash;
}

void remember_call(struct calls *calls, const struct python_sample *sample,
                   const struct python_frame *frames, const uint64_t *instructions,
                   const uint64_t *stack) {
    struct witness witnesses[MOST_WITNESSES];
    size_t count =
        sample->frame_count ? find_witnesses(sample, frames, instructions, stack, witnesses) : 0;
    if (!count) return;
    size_t witness_bytes = count * sizeof *witnesses,
           frame_bytes = sample->frame_count * sizeof *frames;
    uint64_t hash = hash_of(hash_of(0, witnesses, witness_bytes), frames, frame_bytes);
    struct call **oldest = calls->at;
    for (struct call **call = calls->at; call < calls->at + REMEMBERED_CALLS; call++) {
        if (*call && (*call)->hash == hash) {
            (*call)->time_ns = sample->time_ns;
            return;
        }
        if (*oldest && (!*call || (*call)->time_ns < (*oldest)->time_ns)) oldest = call;
    }
    free(*oldest);
    if (!(*oldest = malloc(sizeof **oldest + witness_bytes + frame_bytes))) return;
    **oldest = (struct call){sample->time_ns, hash, instructions[0], count, sample->frame_count};
    memcpy(mempcpy((*oldest)->witnesses, witnesses, witness_bytes), frames, frame_bytes);
}

static int has_witnesses(const struct thread_copy *copy, const struct call *call) {
    uint64_t bottom = word(copy->registers, PYTHON_SP);
    for (size_t i = call->witness_count; i--;) {
        struct witness witness = call->witnesses[i];
        uint64_t index = (witness.address - bottom) / 8;
        if (witness.address < PYTHON_REGISTERS
                ? word(copy->registers, witness.address) != witness.value
                : index >= copy->stack_words || word(copy->stack, index) != witness.value)
            return 0;
    }
    return 1;
}

static int are_equal(const struct python_frame *one, const struct python_frame *other) {
    return !memcmp(one, other, sizeof *one);
}

size_t frames_of_call(const struct calls *calls, const struct thread_copy *copy, uint64_t time_ns,
                      uint64_t gap, struct python_frame *frames) {
    // Where C has called back into Python, the outer call's witnesses are there too.
    const struct call *matches[REMEMBERED_CALLS], *deepest = NULL;
    size_t match_count = 0;
    for (size_t i = 0; i < REMEMBERED_CALLS; i++) {
        const struct call *call = calls->at[i];
        if (!call || call->time_ns + LONGEST_MEMORY_NS < time_ns || !has_witnesses(copy, call))
            continue;
        matches[match_count++] = call;
        if (!deepest || call->frame_count > deepest->frame_count) deepest = call;
    }
    if (!deepest) return 0;

    // A call from Python to Python leaves no witness, so only what all matches agree on counts.
    const struct python_frame *known = frames_in(deepest);
    size_t count = deepest->frame_count, inner = count, outer = count;
    for (size_t i = 0; i < match_count; i++) {
        const struct python_frame *other = frames_in(matches[i]);
        size_t size = matches[i]->frame_count, from_inside = 0, from_outside = 0;
        while (from_outside < size &&
               are_equal(&known[count - 1 - from_outside], &other[size - 1 - from_outside]))
            from_outside++;
        if (from_outside == size) continue;
        while (from_inside < size - from_outside &&
               are_equal(&known[from_inside], &other[from_inside]))
            from_inside++;
        if (from_inside < inner) inner = from_inside;
        if (from_outside < outer) outer = from_outside;
    }
    struct python_frame *end = mempcpy(frames, known, inner * sizeof *frames);
    if (inner < count) {
        *end++ = (struct python_frame){.key = gap, .stack_address = known[inner].stack_address};
        end = mempcpy(end, known + count - outer, outer * sizeof *frames);
    }
    frames[0].may_lack_callees = 1;
    return end - frames;
}

void forget_calls(struct calls *calls) {
    for (size_t i = 0; i < REMEMBERED_CALLS; i++) free(calls->at[i]);
}

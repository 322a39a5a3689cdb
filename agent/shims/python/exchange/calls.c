#include "calls.h"

#include <stdlib.h>

#define MOST_WITNESSES 128
#define LONGEST_INSTRUCTION 24  // With the caches that follow it.
// The next instruction's address is saved within this many bytes below the interpreter's own frame.
#define SAVED_WITHIN 768
#define LONGEST_MEMORY_NS 2000000000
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
    uint64_t time_ns, hash;
    uint32_t witness_count, frame_count;
    struct witness witnesses[];  // The frames follow. A key of 0 stands for those without one.
};

static const struct python_frame *frames_in(const struct call *call) {
    return (const struct python_frame *)(call->witnesses + call->witness_count);
}

static int follows(uint64_t value, uint64_t instruction) {
    return instruction && value - instruction < LONGEST_INSTRUCTION;
}

// Returns whether the frame is the one that its call of the evaluator is running.
static int is_running(const struct python_frame *frames, size_t index) {
    return !index || !frames[index].stack_address ||
           frames[index].stack_address != frames[index - 1].stack_address;
}

// Lists the witnesses, outermost first, and marks the frames that they show. Returns 0 unless the
// innermost frame has one.
static size_t find_witnesses(const struct python_sample *sample, const struct python_frame *frames,
                             const uint64_t *instructions, const uint64_t *stack,
                             struct witness *found, uint8_t *is_shown) {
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
            for (size_t i = 0; i < sample->frame_count; i++)
                if (is_running(frames, i) && follows(value, instructions[i]))
                    is_witness = is_shown[i] = 1;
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
    is_shown[0] = 1;
    return innermost ? count : 0;
}

// Copies the frames that are shown, with a key of 0 for each run of others. Returns their number.
static size_t keep_shown(const struct python_frame *frames, size_t count, const uint8_t *is_shown,
                         struct python_frame *kept) {
    size_t size = 0;
    for (size_t i = 0; i < count; i++) {
        // Under 3.9 a frame's place is found by counting, so each keeps its own.
        if (is_shown[i])
            kept[size++] = frames[i];
        else if (is_shown[i - 1] || is_running(frames, i))
            kept[size++] = (struct python_frame){.stack_address = frames[i].stack_address};
    }
    return size;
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
    uint8_t is_shown[PYTHON_MAX_FRAMES] = {0};
    if (!sample->frame_count) return;
    size_t count = find_witnesses(sample, frames, instructions, stack, witnesses, is_shown);
    if (!count) return;
    struct python_frame shown[PYTHON_MAX_FRAMES];
    size_t frame_count = keep_shown(frames, sample->frame_count, is_shown, shown);
    size_t witness_bytes = count * sizeof *witnesses, frame_bytes = frame_count * sizeof *shown;
    uint64_t hash = hash_of(hash_of(0, witnesses, witness_bytes), shown, frame_bytes);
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
    **oldest = (struct call){sample->time_ns, hash, count, frame_count};
    memcpy(mempcpy((*oldest)->witnesses, witnesses, witness_bytes), shown, frame_bytes);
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

size_t frames_of_call(const struct calls *calls, const struct thread_copy *copy, uint64_t time_ns,
                      uint64_t gap, struct python_frame *frames) {
    // Where C has called back into Python, the outer call's witnesses are there too.
    const struct call *deepest = NULL;
    for (size_t i = 0; i < REMEMBERED_CALLS; i++) {
        const struct call *call = calls->at[i];
        if (call && time_ns <= call->time_ns + LONGEST_MEMORY_NS &&
            (!deepest || call->frame_count > deepest->frame_count) && has_witnesses(copy, call))
            deepest = call;
    }
    if (!deepest) return 0;
    memcpy(frames, frames_in(deepest), deepest->frame_count * sizeof *frames);
    for (size_t i = 0; i < deepest->frame_count; i++)
        if (!frames[i].key) frames[i].key = gap;
    frames[0].may_lack_callees = 1;
    return deepest->frame_count;
}

void forget_calls(struct calls *calls) {
    for (size_t i = 0; i < REMEMBERED_CALLS; i++) free(calls->at[i]);
}

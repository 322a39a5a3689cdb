#include "unwind.h"

#include <linux/perf_event.h>

#include "sites.h"

#define NONE 255

struct architecture {
    uint8_t frame_pointer, stack_pointer, return_address, program_counter;
    uint64_t address_mask;             // Removes arm64's pointer authentication code.
    uint8_t dwarf_number[REGISTERS];  // By perf's register number.
};

static const struct architecture architectures[] = {
    [X86_64] = {6, 7, 16, 16, UINT64_MAX,
                {0, 3, 2, 1, 4, 5, 6, 7, 16, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 8,
                 9, 10, 11, 12, 13, 14, 15, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE}},
    [AARCH64] = {29, 31, 30, 32, ((uint64_t)1 << 48) - 1,
                 {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
                  17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32}},
};

// A frame's registers.
struct state {
    uint64_t value[REGISTERS];
    uint64_t known;  // A bit for each register.
};

// The part of the stack that the sample holds.
struct memory {
    const uint8_t *bytes;
    uint64_t start, size;
};

static int is_known(const struct state *state, unsigned number) {
    return number < REGISTERS && state->known >> number & 1;
}

static void set(struct state *state, unsigned number, uint64_t value) {
    state->value[number] = value;
    state->known |= (uint64_t)1 << number;
}

static int load(const struct memory *stack, uint64_t address, uint64_t *value) {
    if (stack->size < 8 || address - stack->start > stack->size - 8) return 0;
    *value = word_at(stack->bytes + (address - stack->start));
    return 1;
}

// Returns a location's unwind rule. Python is asked once for each location.
static const struct rule *rule_at(struct decoder *decoder, uint32_t location) {
    REACH(decoder->rule_of_location, location);
    if (!decoder->rule_of_location.at[location]) {
        size_t next = decoder->rules.size;
        REACH(decoder->rules, next);
        decoder->rules.size = next;
        const uint64_t *key = decoder->locations.keys.at + 2 * (size_t)location;
        uint32_t answer = decoder->ask.rule(key[0], key[1]);
        if (!answer || answer >= decoder->rules.size) longjmp(out_of_memory, 1);
        decoder->rule_of_location.at[location] = answer;
    }
    return &decoder->rules.at[decoder->rule_of_location.at[location]];
}

enum outcome { STUCK, STEPPED, OUTERMOST };

static enum outcome by_frame_pointer(const struct architecture *cpu, const struct memory *stack,
                                     struct state *state) {
    uint64_t frame = state->value[cpu->frame_pointer], caller_frame, return_address;
    if (!is_known(state, cpu->frame_pointer)) return STUCK;
    if (!frame) return OUTERMOST;
    if (!load(stack, frame, &caller_frame) || !load(stack, frame + 8, &return_address)) return STUCK;
    set(state, cpu->frame_pointer, caller_frame);
    set(state, cpu->return_address, return_address);
    set(state, cpu->program_counter, return_address);
    set(state, cpu->stack_pointer, frame + 16);
    return STEPPED;
}

static enum outcome by_rule(const struct architecture *cpu, const struct memory *stack,
                            const struct rule *rule, struct state *state) {
    if (!is_known(state, rule->cfa_register)) return STUCK;
    uint64_t cfa = state->value[rule->cfa_register] + rule->cfa_offset;
    if (rule->cfa_is_in_memory && !load(stack, cfa, &cfa)) return STUCK;

    uint64_t values[REGISTERS], found = 0;
    int sets_counter = 0;
    for (uint32_t i = 0; i < rule->count; i++) {
        const struct save *save = &rule->saves[i];
        if (save->kind == SAVE_UNDEFINED && save->target == cpu->return_address) return OUTERMOST;
        sets_counter |= save->target == cpu->program_counter;
        if (save->kind == SAVE_UNDEFINED || (save->base != FROM_CFA && !is_known(state, save->base)))
            continue;
        uint64_t place = (save->base == FROM_CFA ? cfa : state->value[save->base]) + save->offset;
        values[i] = place;
        if (save->kind == SAVE_IS_VALUE || load(stack, place, &values[i])) {
            found |= (uint64_t)1 << i;
        } else if (place < stack->start && is_known(state, save->target)) {
            // In an epilogue the slot has been popped, and the register holds its value again.
            values[i] = state->value[save->target];
            if (save->target != cpu->program_counter) found |= (uint64_t)1 << i;
        }
    }
    set(state, cpu->stack_pointer, cfa);
    for (uint32_t i = 0; i < rule->count; i++) {
        if (found >> i & 1)
            set(state, rule->saves[i].target, values[i]);
        else
            state->known &= ~((uint64_t)1 << rule->saves[i].target);
    }
    unsigned source = sets_counter ? cpu->program_counter : cpu->return_address;
    if (!is_known(state, source)) return STUCK;
    set(state, cpu->program_counter, state->value[source]);
    return STEPPED;
}

int unwind(struct decoder *decoder, const struct sample *sample, uint32_t space,
           struct frame *frames, uint32_t *count) {
    const struct architecture *cpu = &architectures[decoder->machine];
    struct state state = {0};
    uint64_t mask = decoder->layouts.at[sample->event].register_mask;
    for (unsigned number = 0, index = 0; number < REGISTERS; number++) {
        if (!(mask >> number & 1)) continue;
        uint64_t value = word_at(sample->registers + 8 * index++);
        if (cpu->dwarf_number[number] != NONE) set(&state, cpu->dwarf_number[number], value);
    }
    if (decoder->machine == OTHER_MACHINE || !is_known(&state, cpu->program_counter) ||
        !is_known(&state, cpu->stack_pointer)) {
        if (!*count) frames[(*count)++] = (struct frame){.address = sample->ip, .space = space};
        return 0;
    }

    struct memory stack = {sample->stack, state.value[cpu->stack_pointer], sample->stack_size};
    for (int is_return_address = 0; *count < MAX_FRAMES;) {
        uint64_t counter = state.value[cpu->program_counter] & cpu->address_mask;
        uint64_t top = state.value[cpu->stack_pointer];
        if (!counter && is_return_address) return 1;
        // A precise event's address is better than the registers', which have skidded.
        uint64_t address = *count ? counter - is_return_address : sample->ip;
        frames[(*count)++] = (struct frame){.address = address, .space = space};
        if (sample->abi != PERF_SAMPLE_REGS_ABI_64) return 0;

        struct site site = site_at(decoder, space, counter - is_return_address);
        const struct rule *rule = rule_at(decoder, site.location);
        enum outcome outcome = rule->kind == RULE_TABLE ? by_rule(cpu, &stack, rule, &state)
                               : rule->kind == RULE_FRAME_POINTER ? by_frame_pointer(cpu, &stack, &state)
                               : STUCK;
        if (outcome != STEPPED) return outcome == OUTERMOST;
        // Only a frame that was interrupted can have used no stack.
        if (!rule->is_signal_frame && state.value[cpu->stack_pointer] < top + is_return_address)
            return 0;
        is_return_address = !rule->is_signal_frame;
    }
    return 0;
}

#include "unwind.h"

#include <linux/perf_event.h>

#include "unwind_chain.h"

// A frame's registers.
struct state {
    uint64_t value[REGISTERS];
    uint64_t known;  // A bit for each register.
};

// The part of the stack that the sample holds. In a sparse one, 0 stands for a dropped word.
struct memory {
    const uint8_t *bytes;
    uint64_t start, size;
    int is_sparse;
};

// One walk up a stack.
struct walk {
    struct decoder *decoder;
    const struct architecture *cpu;
    uint32_t space;
    struct memory stack;
    struct state state;
};

static int is_known(const struct state *state, unsigned number) {
    return number < REGISTERS && state->known >> number & 1;
}

static void set(struct state *state, unsigned number, uint64_t value) {
    state->value[number] = value;
    state->known |= (uint64_t)1 << number;
}

static void forget(struct state *state, unsigned number) { state->known &= ~((uint64_t)1 << number); }

ALWAYS_INLINE int load(const struct memory *stack, uint64_t address, uint64_t *value) {
    uint64_t offset = address - stack->start;
    if (stack->size < 8 || offset > stack->size - 8 || (stack->is_sparse && offset % 8)) return 0;
    *value = word_at(stack->bytes + offset);
    return *value || !stack->is_sparse;
}

// What a step found of the caller's registers. They change the walk's only once it is believed.
struct step {
    uint64_t cfa, counter;
    uint64_t values[REGISTERS], found;  // For each of the rule's saves.
};

static int find_cfa(const struct walk *walk, const struct rule *rule, uint64_t *cfa) {
    const struct state *state = &walk->state;
    if (is_known(state, rule->cfa_register)) {
        *cfa = state->value[rule->cfa_register] + rule->cfa_offset;
        if (rule->cfa_is_in_memory && !load(&walk->stack, *cfa, cfa)) return 0;
        *cfa += rule->cfa_addend;
        return 1;
    }
    // On arm64 a frame pointer does not give the caller's stack pointer, but the caller's own frame
    // pointer points to where it saved the one before.
    const struct architecture *cpu = walk->cpu;
    const struct save *frame = save_of(rule, cpu->frame_pointer);
    if (rule->cfa_register != cpu->stack_pointer || !is_known(state, cpu->frame_pointer) || !frame ||
        frame->base != FROM_CFA || lacks_frame_pointer(cpu, rule))
        return 0;
    *cfa = state->value[cpu->frame_pointer] - frame->offset;
    return 1;
}

static int step_by_rule(const struct walk *walk, const struct rule *rule, int is_return,
                        struct step *step) {
    const struct architecture *cpu = walk->cpu;
    const struct state *state = &walk->state;
    if (!find_cfa(walk, rule, &step->cfa)) return 0;
    // Only a frame that was interrupted can have used no stack, or have its caller in a register.
    uint64_t top = state->value[cpu->stack_pointer];
    if (!rule->is_signal_frame && step->cfa < top + is_return) return 0;
    int has_counter = !is_return && cpu->return_address != cpu->program_counter &&
                      is_known(state, cpu->return_address);
    unsigned source = rule->is_signal_frame && save_of(rule, cpu->program_counter)
                          ? cpu->program_counter : cpu->return_address;
    step->counter = state->value[cpu->return_address], step->found = 0;
    for (uint32_t i = 0; i < rule->count; i++) {
        const struct save *save = &rule->saves[i];
        int is_found = 0;
        if (save->kind != SAVE_UNDEFINED && (save->base == FROM_CFA || is_known(state, save->base))) {
            uint64_t place = save->base == FROM_CFA ? step->cfa : state->value[save->base];
            step->values[i] = place += save->offset;
            is_found = save->kind == SAVE_IS_VALUE || load(&walk->stack, place, &step->values[i]);
            // In an epilogue the slot has been popped, and the register holds its value again.
            if (!is_found && place < top && !is_return && save->target != cpu->program_counter) {
                step->values[i] = state->value[save->target];
                is_found = is_known(state, save->target);
            }
        }
        step->found |= (uint64_t)is_found << i;
        if (save->target == source) has_counter = is_found, step->counter = is_found ? step->values[i] : 0;
    }
    step->counter &= cpu->address_mask;
    return has_counter;
}

static void take_step(struct walk *walk, const struct rule *rule, const struct step *step) {
    set(&walk->state, walk->cpu->stack_pointer, step->cfa);
    for (uint32_t i = 0; i < rule->count; i++) {
        if (step->found >> i & 1)
            set(&walk->state, rule->saves[i].target, step->values[i]);
        else
            forget(&walk->state, rule->saves[i].target);
    }
    set(&walk->state, walk->cpu->program_counter, step->counter);
}

// Returns whether code without a rule can have been called from this address.
static int may_be_caller(const struct walk *walk, uint64_t address) {
    enum call_kind call = call_before(walk->decoder, walk->space, address & walk->cpu->address_mask);
    return call == CALL_UNKNOWN || call == CALL_TO_ANYWHERE;
}

// Returns whether a return address lies between the stack pointer and the frame pointer. The frame
// pointer may then be a caller's, and following it would skip that caller.
static int may_skip_caller(const struct walk *walk, uint64_t counter, int is_return) {
    const struct architecture *cpu = walk->cpu;
    const struct state *state = &walk->state;
    uint64_t value = state->value[cpu->return_address];
    if (!is_return && cpu->return_address != cpu->program_counter &&
        is_known(state, cpu->return_address) && (value & cpu->address_mask) != counter &&
        may_be_caller(walk, value))
        return 1;
    uint64_t at = state->value[cpu->stack_pointer];
    if (at < walk->stack.start) return 1;
    for (; at < state->value[cpu->frame_pointer]; at += 8)
        if (load(&walk->stack, at, &value) && value - walk->stack.start > walk->stack.size &&
            value > NO_CODE && may_be_caller(walk, value))
            return 1;
    return 0;
}

// Steps to the frame that the frame pointer leads to, if what it finds can be a return address.
static int follow_frame_pointer(struct walk *walk, int is_trusted, int is_return,
                                struct frames *frames) {
    const struct architecture *cpu = walk->cpu;
    struct state *state = &walk->state;
    uint64_t frame = state->value[cpu->frame_pointer], counter, caller_frame;
    if (!is_known(state, cpu->frame_pointer) || frame < state->value[cpu->stack_pointer] ||
        !load(&walk->stack, frame + 8, &counter) || !(counter &= cpu->address_mask) ||
        !follows_call(call_before(walk->decoder, walk->space, counter)))
        return 0;
    if (!is_trusted && may_skip_caller(walk, counter, is_return)) add_gap(walk->decoder, frames);
    state->known = 0;
    if (load(&walk->stack, frame, &caller_frame)) set(state, cpu->frame_pointer, caller_frame);
    set(state, cpu->program_counter, counter);
    set(state, cpu->stack_pointer, frame + 16);
    if (walk->decoder->machine == AARCH64) forget(state, cpu->stack_pointer);  // It is a bound.
    return 1;
}

// Goes on with the frames that Linux found beyond the copy, if there are any.
static int follow_outer_frames(struct walk *walk, const struct sample *sample, int is_return,
                               struct frames *frames) {
    const struct architecture *cpu = walk->cpu;
    if (!sample->outer_count || is_full(frames)) return 0;
    uint64_t frame = word_at(sample->outer);
    if (frame < walk->state.value[cpu->stack_pointer]) return 0;
    struct frame last = frames->at[frames->count - 1];
    if (!is_known(&walk->state, cpu->frame_pointer) || walk->state.value[cpu->frame_pointer] != frame ||
        rule_at(walk->decoder, walk->space, last.address, is_return)->kind == RULE_GUESS)
        add_gap(walk->decoder, frames);
    return follow_chain(walk->decoder, walk->space, sample->outer + 8, sample->outer_count, frames,
                        is_return);
}

// Returns the rule, or one that does without the frame pointer if that is needed and unknown.
static const struct rule *usable_rule(struct walk *walk, const struct rule *rule, int is_return) {
    struct decoder *decoder = walk->decoder;
    const struct architecture *cpu = walk->cpu;
    if (rule->cfa_register != cpu->frame_pointer || is_known(&walk->state, cpu->frame_pointer) ||
        decoder->machine != X86_64 || rule->kind != RULE_TABLE || rule->cfa_is_in_memory)
        return rule;
    uint64_t address = walk->state.value[cpu->program_counter] - is_return;
    size_t location = site_at(decoder, walk->space, address).location;
    const uint64_t *key = decoder->locations.keys.at + 2 * location;
    uint32_t measured = ask_for_rule(decoder, key[0], key[1], WITHOUT_FRAME_POINTER);
    return &decoder->rules.at[measured];
}

// Returns whether a table gives the rule, and it only loads registers from around an offset from
// one register. The last of them must be the return address.
ALWAYS_INLINE int is_plain(const struct rule *rule, unsigned return_address) {
    int is_so = rule->kind == RULE_TABLE && !rule->is_signal_frame && !rule->cfa_is_in_memory &&
                rule->count && rule->saves[rule->count - 1].target == return_address;
    for (uint32_t i = 0; i < rule->count; i++)
        is_so &= (rule->saves[i].kind == SAVE_IN_MEMORY) & (rule->saves[i].base == FROM_CFA);
    return is_so;
}

// Does walk_up's steps from a caller, for as long as the rules are plain and the steps succeed.
// Nearly all frames come this way. Returns the rule of the frame that it has come to.
static const struct rule *take_plain_steps(struct walk *walk, const struct rule *rule,
                                           struct frames *all_frames) {
    // These are copies, which the compiler can keep in registers.
    struct decoder *decoder = walk->decoder;
    const struct architecture cpu = *walk->cpu;
    const struct memory stack = walk->stack;
    struct frames frames = *all_frames;
    uint64_t *registers = walk->state.value, known = walk->state.known, counter;
    while (!is_full(&frames) && is_plain(rule, cpu.return_address) &&
           rule->cfa_register < REGISTERS && known >> rule->cfa_register & 1) {
        uint64_t cfa = registers[rule->cfa_register] + rule->cfa_offset + rule->cfa_addend;
        if (cfa <= registers[cpu.stack_pointer] ||
            !load(&stack, cfa + rule->saves[rule->count - 1].offset, &counter) ||
            !(counter &= cpu.address_mask))
            break;
        size_t number = rule - decoder->rules.at;
        const struct rule *next = rule_at(decoder, walk->space, counter - 1, 1);
        rule = &decoder->rules.at[number];
        if (!follows_call(next->call)) break;
        registers[cpu.stack_pointer] = cfa, known |= (uint64_t)1 << cpu.stack_pointer;
        for (const struct save *save = rule->saves; save < rule->saves + rule->count; save++) {
            uint64_t value, bit = (uint64_t)1 << save->target;
            if (load(&stack, cfa + save->offset, &value))
                registers[save->target] = value, known |= bit;
            else
                known &= ~bit;
        }
        registers[cpu.program_counter] = counter, known |= (uint64_t)1 << cpu.program_counter;
        rule = next;
        add_frame(decoder, &frames, walk->space, shown_address(rule, counter, 1),
                  registers[cpu.stack_pointer]);
    }
    *all_frames = frames, walk->state.known = known;
    return rule;
}

// Appends the callers of the frame whose registers the walk has. Returns whether it found them all.
static int walk_up(struct walk *walk, const struct sample *sample, struct frames *frames) {
    struct decoder *decoder = walk->decoder;
    const struct architecture *cpu = walk->cpu;
    uint64_t *registers = walk->state.value;
    const struct rule *rule = rule_at(decoder, walk->space, registers[cpu->program_counter], 0);
    for (int is_return = 0; !is_full(frames);) {
        rule = usable_rule(walk, rule, is_return);
        size_t number = rule - decoder->rules.at;
        const struct rule *next = NULL;
        int is_next_return = !rule->is_signal_frame;
        struct step step;
        if (rule->kind == RULE_TABLE || rule->kind == RULE_INFERRED) {
            if (step_by_rule(walk, rule, is_return, &step)) {
                if (!step.counter) return rule->kind == RULE_TABLE;
                next = rule_at(decoder, walk->space, step.counter - is_next_return, is_next_return);
                rule = &decoder->rules.at[number];
                if (is_next_return && next->call == FUNCTION_START && rule->kind == RULE_TABLE) {
                    // The rule before a function's start is not its own, so the walk ends here.
                    add_frame(decoder, frames, walk->space, step.counter - 1, 0);
                    return 0;
                }
                if (is_next_return && !follows_call(next->call)) next = NULL;
            } else if (is_outermost(cpu, rule)) {
                return 1;
            }
        }
        if (next) {
            take_step(walk, rule, &step);
        } else if (rule->kind != RULE_TABLE &&
                   follow_frame_pointer(walk, rule->kind == RULE_FRAME_POINTER, is_return, frames)) {
            next = rule_at(decoder, walk->space, registers[cpu->program_counter] - 1, 1);
        } else {
            return follow_outer_frames(walk, sample, is_return, frames);
        }
        rule = next, is_return = is_next_return;
        add_frame(decoder, frames, walk->space,
                  shown_address(rule, registers[cpu->program_counter], is_return),
                  registers[cpu->stack_pointer]);
        if (is_return) rule = take_plain_steps(walk, rule, frames);
    }
    return 0;
}

// Writes a sparse stack's words to their places in `words`, or clears those places again.
ALWAYS_INLINE void spread(const struct sample *sample, uint64_t *words, uint64_t mask) {
    const uint8_t *at = sample->stack, *end = at + 8 * sample->kept_count;
    for (uint64_t place = 0; at < end; at += 8, place++) {
        uint64_t kept = word_at(at);
        if ((place += kept >> VALUE_BITS) >= MOST_COPIED_WORDS) break;
        words[place] = kept & mask;
    }
}

// Appends the user frames from a sample's registers and stack.
static int unwind(struct decoder *decoder, const struct sample *sample, uint32_t space,
                  struct frames *frames) {
    const struct architecture *cpu = &architectures[decoder->machine];
    struct walk walk = {.decoder = decoder, .cpu = cpu, .space = space};
    for (unsigned number = 0, index = 0; number < REGISTERS; number++) {
        if (!(sample->register_mask >> number & 1)) continue;
        uint64_t value = word_at(sample->registers + 8 * index++);
        if (cpu->dwarf_number[number] != NO_REGISTER) set(&walk.state, cpu->dwarf_number[number], value);
    }
    if (!is_known(&walk.state, cpu->program_counter) || !is_known(&walk.state, cpu->stack_pointer))
        return 0;
    uint64_t top = walk.state.value[cpu->stack_pointer];
    // A precise event's address is better than the registers', which have skidded.
    if (frames->at[0].space == space)
        decoder->frame_tops[0] = top;
    else
        add_frame(decoder, frames, space, walk.state.value[cpu->program_counter], top);
    if (sample->abi != PERF_SAMPLE_REGS_ABI_64) return 0;

    uint64_t *words = decoder->unwinding.words;
    walk.stack = (struct memory){sample->stack, top, sample->stack_size, sample->is_sparse};
    if (sample->is_sparse) walk.stack.bytes = (const uint8_t *)words;
    spread(sample, words, VALUE_MASK);
    int is_whole = walk_up(&walk, sample, frames);
    spread(sample, words, 0);
    return is_whole;
}

// Appends the rest of a chain, after the user's first frame. Returns whether the stack is whole.
static int follow_user_chain(struct decoder *decoder, const uint8_t *at, const uint8_t *end,
                             struct frames *frames, int is_return) {
    size_t size = 0;
    while (at + 8 * size < end && word_at(at + 8 * size) < (uint64_t)PERF_CONTEXT_MAX) size++;
    int is_whole = follow_chain(decoder, frames->at[frames->count - 1].space, at, size, frames, is_return);
    return is_whole && at + 8 * size == end;  // An import adds one more part to a cut chain.
}

// Appends the frames of the sample's call chain. Returns whether they include the outermost, and
// sets whether any is the user's.
static int read_chain(struct decoder *decoder, const struct sample *sample, uint32_t process,
                      struct frames *frames, int *has_user_frames) {
    if (!sample->chain_size) return 1;
    // An import's chain from branch records lists the calls themselves, and needs no checking.
    int lists_calls = !!(decoder->layouts.at[sample->event].branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK);
    uint32_t leaf_space = frames->at[0].space, space = leaf_space, listed = 0;
    const uint8_t *at = sample->chain, *end = at + 8 * sample->chain_size;
    int is_return = 0, is_whole = 1;
    for (; at < end && !is_full(frames); at += 8) {
        uint64_t entry = word_at(at);
        if (entry >= (uint64_t)PERF_CONTEXT_MAX) {
            space = entry == (uint64_t)PERF_CONTEXT_KERNEL ? LINUX_SPACE
                    : entry == (uint64_t)PERF_CONTEXT_USER ? process : GUEST_SPACE;
            is_return = 0;
            continue;
        }
        *has_user_frames |= space == process;
        // The chain starts with the sampled address again, or with where a precise event skidded.
        // A return address may already be the next function's, so step back into the call.
        if (entry && (listed || space != leaf_space))
            add_frame(decoder, frames, space, entry - is_return, 0);
        listed++, is_return = 1;
        if (lists_calls && at + 8 < end) continue;
        if (frames->at[frames->count - 1].space == process && decoder->machine != OTHER_MACHINE) {
            is_whole = follow_user_chain(decoder, at + 8, end, frames, lists_calls);
            listed += (end - at) / 8 - 1;
            break;
        }
    }
    return is_whole && !is_full(frames) && (!decoder->max_stack || listed < decoder->max_stack);
}

int frames_of(struct decoder *decoder, const struct sample *sample, uint32_t process,
              struct frame *at, uint32_t *count, int *has_gap) {
    uint32_t leaf_space = sample->mode == PERF_RECORD_MISC_KERNEL ? LINUX_SPACE
                          : sample->mode > PERF_RECORD_MISC_USER  ? GUEST_SPACE : process;
    struct frames frames = {.at = at};
    int has_user_frames = 0;
    add_frame(decoder, &frames, leaf_space, sample->ip, 0);
    int is_whole = read_chain(decoder, sample, process, &frames, &has_user_frames);
    if (sample->registers && !has_user_frames)
        is_whole = decoder->machine != OTHER_MACHINE && !is_full(&frames) &&
                   unwind(decoder, sample, process, &frames);
    else if (sample->abi == PERF_SAMPLE_REGS_ABI_32)
        is_whole = 0;
    if (at[frames.count - 1].space == GAP_SPACE) frames.count--, is_whole = 0;
    *count = frames.count, *has_gap = frames.has_gap;
    return is_whole;
}

#include "unwind_rules.h"

#define NONE NO_REGISTER

const struct architecture architectures[] = {
    [X86_64] = {6, 7, 16, 16, UINT64_MAX,
                {0, 3, 2, 1, 4, 5, 6, 7, 16, NONE, NONE, NONE, NONE, NONE, NONE, NONE, 8,
                 9, 10, 11, 12, 13, 14, 15, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE, NONE}},
    [AARCH64] = {29, 31, 30, 32, ((uint64_t)1 << 48) - 1,
                 {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
                  17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32}},
};

uint32_t ask_for_rule(struct decoder *decoder, uint32_t module, uint64_t offset, int question) {
    struct unwinding *unwinding = &decoder->unwinding;
    uint32_t asked = intern(&unwinding->asked, 2, (uint64_t)question << 32 | module, offset);
    REACH(unwinding->answers, asked);
    if (!unwinding->answers.at[asked]) {
        size_t next = decoder->rules.size;
        REACH(decoder->rules, next);
        decoder->rules.size = next;
        uint32_t answer = decoder->ask.rule(module, offset, question);
        if (!answer || answer >= decoder->rules.size) longjmp(out_of_memory, 1);
        unwinding->answers.at[asked] = answer;
    }
    return unwinding->answers.at[asked];
}

enum call_kind call_before(struct decoder *decoder, uint32_t space, uint64_t address) {
    uint32_t number = region_at(decoder, space, address - 1);
    struct region region = decoder->regions.at[number];
    if (region.is_unmapped) return NO_CALL;
    number = ask_for_rule(decoder, region.module, address - 1 - region.bias, BEFORE_RETURN_ADDRESS);
    return decoder->rules.at[number].call;
}

const struct save *save_of(const struct rule *rule, unsigned number) {
    for (uint32_t i = rule->count; i--;)
        if (rule->saves[i].target == number) return &rule->saves[i];
    return NULL;
}

int is_outermost(const struct architecture *cpu, const struct rule *rule) {
    const struct save *save = save_of(rule, cpu->return_address);
    return save && save->kind == SAVE_UNDEFINED;
}

int lacks_frame_pointer(const struct architecture *cpu, const struct rule *rule) {
    if (rule->kind != RULE_TABLE && rule->kind != RULE_INFERRED) return 0;
    if (rule->is_signal_frame) return 1;
    if (rule->cfa_register == cpu->frame_pointer) return 0;
    if (cpu == &architectures[X86_64] && rule->kind == RULE_TABLE) return 1;
    // These rules count from the stack pointer in any case. They show only whether the caller's
    // frame pointer was saved next to the return address.
    const struct save *frame = save_of(rule, cpu->frame_pointer);
    const struct save *link = save_of(rule, cpu->return_address);
    return !frame || !link || frame->kind != SAVE_IN_MEMORY || link->kind != SAVE_IN_MEMORY ||
           frame->base != link->base || (int64_t)frame->offset + 8 != link->offset;
}

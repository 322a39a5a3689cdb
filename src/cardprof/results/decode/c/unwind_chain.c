#include "unwind_chain.h"

#include "sample.h"

int follow_chain(struct decoder *decoder, uint32_t space, const uint8_t *chain, size_t size,
                 struct frames *frames, int is_return) {
    const struct architecture *cpu = &architectures[decoder->machine];
    struct frame last = frames->at[frames->count - 1];
    const struct rule *rule = NULL;
    for (size_t i = 0; i < size; i++)
        __builtin_prefetch(slot_of_site(decoder, space, word_at(chain + 8 * i) - 1));
    if (last.space == space) rule = rule_at(decoder, space, last.address, is_return);
    for (size_t i = 0;; i++) {
        if (rule && (rule->starts_thread || is_outermost(cpu, rule))) return 1;
        // Without the last frame's file, nothing shows whether it has callers.
        if (i == size) return rule && rule->kind == RULE_UNKNOWN && is_return;
        if (is_full(frames)) return 0;
        if (rule && lacks_frame_pointer(cpu, rule)) add_gap(decoder, frames);
        uint64_t address = word_at(chain + 8 * i);
        if (!address && rule && rule->kind == RULE_UNKNOWN && i + 1 == size) return 1;
        // A frame pointer that held something else finds no return address. A chain that comes
        // back to some had only an odd frame.
        rule = address ? rule_at(decoder, space, address - 1, is_return = 1) : NULL;
        if (rule && !follows_call(rule->call)) rule = NULL;
        if (rule)
            add_frame(decoder, frames, space, shown_address(rule, address, 1), 0);
        else
            add_gap(decoder, frames);
    }
}

#include "unwind_chain.h"

#include "sample.h"

#define FETCHED_CALLERS 8  // Those further out are mostly the previous sample's, and cached.

// Returns whether a caller with this rule is believed, and leads on to a caller of its own.
static int is_plain(const struct architecture *cpu, const struct rule *rule) {
    return follows_call(rule->call) && !rule->is_signal_frame && !rule->starts_thread &&
           !is_outermost(cpu, rule) && !lacks_frame_pointer(cpu, rule);
}

// Appends the chain's first entries, for as long as they are known to be plain callers. Nearly all
// frames come this way. Returns their number, which leaves room and an address to go on with.
static size_t add_plain_callers(struct decoder *decoder, uint32_t space, const uint8_t *chain,
                                size_t size, struct frames *frames) {
    size_t room = MAX_FRAMES - frames->count, added = 0;
    struct frame *next = frames->at + frames->count;
    uint64_t *tops = decoder->frame_tops + frames->count;
    for (; added + 1 < size && added + 3 <= room && word_at(chain + 8 * (added + 1)); added++) {
        uint64_t address = word_at(chain + 8 * added) - 1;
        const struct known_site *known = slot_of_site(decoder, space, address);
        if (!known->site.is_plain_caller || !is_current(decoder, known, space, address)) break;
        next[added] = (struct frame){address, space, .location = known->site.location};
        tops[added] = 0;
    }
    frames->count += added;
    return added;
}

int follow_chain(struct decoder *decoder, uint32_t space, const uint8_t *chain, size_t size,
                 struct frames *frames, int is_return) {
    const struct architecture *cpu = &architectures[decoder->machine];
    struct frame last = frames->at[frames->count - 1];
    const struct rule *rule = NULL;
    for (size_t i = 0; i < size && i < FETCHED_CALLERS; i++)
        __builtin_prefetch(slot_of_site(decoder, space, word_at(chain + 8 * i) - 1));
    if (last.space == space) rule = rule_at(decoder, space, last.address, is_return);
    for (size_t i = 0;; i++) {
        if (rule && (rule->starts_thread || is_outermost(cpu, rule))) return 1;
        // Without the last frame's file, nothing shows whether it has callers.
        if (i == size) return rule && rule->kind == RULE_UNKNOWN && is_return;
        if (is_full(frames)) return 0;
        if (rule && lacks_frame_pointer(cpu, rule)) add_gap(decoder, frames);
        i += add_plain_callers(decoder, space, chain + 8 * i, size - i, frames);
        uint64_t address = word_at(chain + 8 * i);
        if (!address && rule && rule->kind == RULE_UNKNOWN && i + 1 == size) return 1;
        // A frame pointer that held something else finds no return address. A chain that comes
        // back to some had only an odd frame.
        rule = address ? rule_at(decoder, space, address - 1, is_return = 1) : NULL;
        if (rule && is_plain(cpu, rule)) {
            struct site *site = &slot_of_site(decoder, space, address - 1)->site;
            site->is_plain_caller = !decoder->regions.at[site->region].is_unmapped;
        }
        if (rule && !follows_call(rule->call)) rule = NULL;
        if (rule)
            add_frame(decoder, frames, space, shown_address(rule, address, 1), 0);
        else
            add_gap(decoder, frames);
    }
}

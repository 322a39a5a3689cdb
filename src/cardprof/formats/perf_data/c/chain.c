#include "chain.h"

#define USER ((uint64_t)PERF_CONTEXT_USER)
#define USER_DEFERRED ((uint64_t)-640)  // Followed by a cookie.
#define BRANCH_FROM 0
#define BRANCH_TO 8
// No mapping holds this address, and the decoder marks a stack as cut if it ends outside all code.
#define NO_CODE 2

int keep_deferred(struct deferred_chains *deferred, const uint8_t *record, uint16_t size) {
    // A header, the cookie, a count and that many addresses. The trailer starts with the thread.
    struct span words = {record, size / 8, 8};
    if (words.count < 4 || word_of(words, 2, 0) > words.count - 4) return 0;
    uint64_t end = 3 + word_of(words, 2, 0), tid = word_of(words, end, 0) >> 32;
    uint32_t frame = 0;
    for (uint64_t i = end - 1; i >= 3; i--)
        frame = 1 + intern(&deferred->frames, 2, frame, word_of(words, i, 0));
    uint32_t number = intern(&deferred->cookies, 2, tid, word_of(words, 1, 0));
    REACH(deferred->innermost, number);
    deferred->innermost.at[number] = frame;
    return 1;
}

// A chain as it is being built.
struct builder {
    struct chain *chain;
    uint64_t marker;  // The latest.
    int has_address, is_skipping, is_cut;
};

static int is_marker(uint64_t entry) { return entry >= (uint64_t)PERF_CONTEXT_MAX; }

static int is_known_marker(uint64_t entry) {
    static const uint64_t known[] = {
        PERF_CONTEXT_KERNEL, PERF_CONTEXT_USER,         PERF_CONTEXT_HV,
        PERF_CONTEXT_GUEST,  PERF_CONTEXT_GUEST_KERNEL, PERF_CONTEXT_GUEST_USER,
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (entry == known[i]) return 1;
    return 0;
}

// What follows an unknown marker may be anything, so it is skipped up to the next known one.
ALWAYS_INLINE void add(struct builder *builder, uint64_t entry) {
    struct chain *chain = builder->chain;
    if (is_marker(entry)) {
        builder->is_skipping = !is_known_marker(entry);
        chain->had_unknown_marker |= builder->is_skipping;
    }
    if (builder->is_skipping || chain->size >= MAX_CHAIN - 2) return;  // Room to end it as cut.
    if (is_marker(entry))
        builder->marker = entry;
    else
        builder->has_address = 1;
    chain->at[chain->size++] = entry;
}

// Does `add` for a whole run of addresses, from item `first` on. Returns how many it took.
static uint64_t add_addresses(struct builder *builder, struct span listed, uint64_t first) {
    struct chain *chain = builder->chain;
    uint64_t size = chain->size, i = first;
    if (builder->is_skipping) return 0;
    for (; i < listed.count && size < MAX_CHAIN - 2 && !is_marker(word_of(listed, i, 0)); i++)
        chain->at[size++] = word_of(listed, i, 0);
    chain->size = size, builder->has_address |= i > first;
    return i - first;
}

static void add_deferred(struct builder *builder, const struct deferred_chains *deferred,
                         uint64_t tid, uint64_t cookie) {
    uint32_t slot = deferred->cookies.used ? *slot_of(&deferred->cookies, 2, tid, cookie) : 0;
    uint64_t frame = slot ? deferred->innermost.at[slot - 1] : 0;
    if (!frame) builder->is_cut = builder->chain->lacks_deferred_part = 1;
    add(builder, USER);
    for (; frame; frame = deferred->frames.keys.at[2 * (frame - 1)])
        add(builder, deferred->frames.keys.at[2 * (frame - 1) + 1]);
}

// The branch records list the calls that have not returned, innermost first. `ip` is where the
// thread was in user space, or 0 if the sample does not say.
static void add_branches(struct builder *builder, struct span calls, uint64_t ip, uint64_t depth) {
    add(builder, USER);
    if (ip || calls.count) add(builder, ip ? ip : word_of(calls, 0, BRANCH_TO));
    for (uint64_t i = 0; i < calls.count; i++) {
        uint64_t call = word_of(calls, i, BRANCH_FROM);
        // The decoder steps back by one from a return address, which brings it to the call.
        if ((int64_t)call > 0) add(builder, call + 1);
    }
    builder->is_cut = depth ? calls.count >= depth : calls.count == 16 || calls.count == 32;
}

// A chain's first address stands for the sample's own, so one without any gets that first.
static void end_as_cut(struct builder *builder, const struct fields *sample) {
    struct chain *chain = builder->chain;
    if (!builder->has_address) chain->at[0] = sample->ip, chain->size = 1, builder->marker = 0;
    if (builder->marker != USER) chain->at[chain->size++] = USER;
    chain->at[chain->size++] = NO_CODE;
}

void build_chain(const struct fields *sample, const struct deferred_chains *deferred,
                 uint64_t branch_depth, struct chain *chain) {
    const struct event *event = sample->event;
    struct span listed = sample->chain;
    struct builder builder = {.chain = chain};
    int has_calls = event->sample_type & PERF_SAMPLE_BRANCH_STACK &&
                    event->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK;
    int is_in_user = (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
    chain->size = chain->had_unknown_marker = chain->lacks_deferred_part = 0;
    uint64_t i = 0;
    for (; i < listed.count; i++) {
        if (!has_calls && (i += add_addresses(&builder, listed, i)) == listed.count) break;
        uint64_t entry = word_of(listed, i, 0);
        if (has_calls && (entry == USER || entry == USER_DEFERRED || is_in_user)) break;
        if (entry == USER_DEFERRED && i + 2 == listed.count)
            add_deferred(&builder, deferred, sample->task >> 32, word_of(listed, ++i, 0));
        else
            add(&builder, entry);
    }
    if (has_calls && is_in_user) {
        add_branches(&builder, sample->branches, sample->ip, branch_depth);
    } else if (i < listed.count) {
        int has_ip = word_of(listed, i, 0) == USER && i + 1 < listed.count;
        add_branches(&builder, sample->branches, has_ip ? word_of(listed, i + 1, 0) : 0,
                     branch_depth);
    }
    // A copy of the stack gives the user frames, whatever the chain lacks.
    if ((builder.is_cut || builder.is_skipping) && !sample->stack.count)
        end_as_cut(&builder, sample);
}

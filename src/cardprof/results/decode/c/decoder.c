// Decodes samples, and offers Python the functions that change the decoder's state.
#include "../../../../../agent/shims/waits/record.h"
#include "python.h"
#include "sample.h"
#include "sites.h"
#include "unwind.h"

struct columns {
    int64_t *time;
    uint64_t *period;
    struct move *move;
    uint32_t *location, *thread;
    uint16_t *cpu, *event;
};

EXPORT void cardprof_free_decoder(struct decoder *decoder) {
    struct table *tables[] = {&decoder->ids, &decoder->threads, &decoder->places,
                              &decoder->locations, &decoder->unwinding.asked};
    for (size_t i = 0; i < sizeof tables / sizeof *tables; i++) free_table(tables[i]);
    void *arrays[] = {decoder->layouts.at, decoder->regions.at, decoder->rules.at,
                      decoder->event_of_id.at, decoder->thread_answers.at,
                      decoder->region_of_place.at, decoder->unwinding.rule_of_location.at,
                      decoder->unwinding.answers.at, decoder->added.at, decoder->evaluators.at};
    for (size_t i = 0; i < sizeof arrays / sizeof *arrays; i++) free(arrays[i]);
    munmap(decoder, sizeof *decoder);
}

EXPORT struct decoder *cardprof_new_decoder(const struct questions *ask, int machine,
                                            uint32_t max_stack) {
    struct decoder *volatile decoder = zeroed_pages(sizeof *decoder);
    if (!decoder || setjmp(out_of_memory)) return NULL;
    decoder->ask = *ask, decoder->machine = machine, decoder->max_stack = max_stack;
    decoder->generation = 1;
    REACH(decoder->regions, 0);  // Number 0 stands for "none".
    REACH(decoder->rules, 0);
    intern(&decoder->locations, 2, 0, 0);
    REACH(decoder->added, 0);
    decoder->added.size = 0;
    return with_large_pages(decoder, sizeof *decoder);
}

EXPORT int cardprof_add_event(struct decoder *decoder, const struct layout *layout) {
    if (setjmp(out_of_memory)) return 0;
    size_t event = decoder->layouts.size;
    REACH(decoder->layouts, event);
    decoder->layouts.at[event] = *layout;
    return 1;
}

EXPORT int cardprof_add_ids(struct decoder *decoder, uint32_t event, const uint64_t *ids,
                            size_t count) {
    if (setjmp(out_of_memory)) return 0;
    if (event >= decoder->layouts.size) return 1;
    for (size_t i = 0; i < count; i++) {
        uint32_t number = intern(&decoder->ids, 1, ids[i], 0);
        REACH(decoder->event_of_id, number);
        decoder->event_of_id.at[number] = event;
    }
    return 1;
}

// The next two run inside a callback, across which nothing may jump. They cannot fail, because the
// C code that asked has already made room.
EXPORT uint32_t cardprof_add_region(struct decoder *decoder, uint64_t first, uint64_t last,
                                    uint64_t bias, uint32_t module, int flags) {
    decoder->regions.at[decoder->regions.size] =
        (struct region){first, last, bias, module, 0, !!(flags & REGION_UNMAPPED), !!(flags & REGION_FOLDED), 1};
    return decoder->regions.size++;
}

EXPORT uint32_t cardprof_add_rule(struct decoder *decoder, const struct rule *rule) {
    decoder->rules.at[decoder->rules.size] = *rule;
    return decoder->rules.size++;
}

EXPORT void cardprof_retire_region(struct decoder *decoder, uint32_t region) {
    decoder->regions.at[region].is_live = 0;
    decoder->generation++;
}

// Makes the next sample with these numbers count as a new thread's.
EXPORT int cardprof_forget_thread(struct decoder *decoder, uint32_t pid, uint32_t tid) {
    if (setjmp(out_of_memory)) return 0;
    uint32_t number = intern(&decoder->threads, 1, (uint64_t)pid << 32 | tid, 0);
    if (number < decoder->thread_answers.size) decoder->thread_answers.at[number] = 0;
    return 1;
}

// Returns a location's number, for a sample that needs no decoding, or 0 if memory ran out.
EXPORT uint32_t cardprof_add_location(struct decoder *decoder, uint32_t module, uint64_t offset) {
    if (setjmp(out_of_memory)) return 0;
    return intern(&decoder->locations, 2, module, offset);
}

// Replaces each module by the number of the location at its offset. Returns 0 if memory ran out.
EXPORT int cardprof_add_locations(struct decoder *decoder, uint32_t *modules,
                                  const uint64_t *offsets, size_t count) {
    if (setjmp(out_of_memory)) return 0;
    for (size_t n = 0; n < count; n++)
        modules[n] = intern(&decoder->locations, 2, modules[n], offsets[n]);
    return 1;
}

// Returns all locations, as two words each: the module and the offset.
EXPORT const uint64_t *cardprof_locations(struct decoder *decoder, size_t *count) {
    *count = decoder->locations.keys.size / 2;
    return decoder->locations.keys.at;
}

// Returns the locations that moves have added since the last call.
EXPORT const uint32_t *cardprof_take_frames(struct decoder *decoder, size_t *count) {
    *count = decoder->added.size;
    decoder->added.size = 0;
    return decoder->added.at;
}

// Returns space << 32 | thread. Python is asked at each thread's first sample.
static uint64_t thread_of(struct decoder *decoder, const struct sample *sample) {
    uint32_t number = intern(&decoder->threads, 1, (uint64_t)sample->pid << 32 | sample->tid, 0);
    REACH(decoder->thread_answers, number);
    uint64_t *answer = &decoder->thread_answers.at[number];
    if (!*answer && !(*answer = decoder->ask.thread(sample->pid, sample->tid)))
        longjmp(out_of_memory, 1);
    REACH(decoder->evaluators, *answer >> 32);
    return *answer;
}

// Returns how these frames differ from the remembered stack `number`, and remembers them instead.
// Successive samples of a thread share most of their stack, so only the rest is looked up.
static struct move move_to(struct decoder *decoder, uint32_t number, const struct frame *frames,
                           uint32_t size, uint32_t is_whole) {
    struct stack *last = &decoder->last[number];
    uint32_t shared = 0;
    if (last->generation == decoder->generation && last->is_whole == is_whole) {
        // The innermost frame is treated apart from callers, so neither stack's is shared.
        uint32_t most = (size < last->size ? size : last->size) - 1;
        while (shared < most &&
               !memcmp(&last->frames[shared], &frames[size - 1 - shared], sizeof *frames))
            shared++;
    }
    uint32_t skipped = shared < last->skipped ? shared : last->skipped, kept = shared - skipped;
    size_t before = decoder->added.size;
    if (before + size > decoder->added.room) REACH(decoder->added, before + size);
    uint32_t *added = decoder->added.at + before;
    decoder->added.size = before;
    for (uint32_t depth = shared; depth < size; depth++) {
        struct frame frame = last->frames[depth] = frames[size - 1 - depth];
        struct site site = {.location = CUT_LOCATION};
        if (is_python(frame))
            site.location = python_location(decoder, frame);
        else if (frame.location)
            site.location = frame.location;
        else if (frame.space != GAP_SPACE)
            site = site_at(decoder, frame.space, frame.address);
        // A stack that ends outside all code followed a frame pointer which held something else.
        if (depth == skipped && depth + 1 < size && decoder->regions.at[site.region].is_unmapped)
            skipped++;
        else
            *added++ = site.location;
    }
    decoder->added.size = added - decoder->added.at;
    last->generation = decoder->generation, last->size = size;
    last->is_whole = is_whole, last->skipped = skipped;
    return (struct move){number, skipped || !is_whole, kept, size - skipped - kept};
}

// Returns the slot that a listed record's own address probably has, if it is in `space`.
static struct known_site *likely_slot(struct decoder *decoder, uint64_t record, uint32_t space) {
    uint64_t address = likely_address(decoder, (const uint8_t *)(uintptr_t)record);
    return slot_of_site(decoder, space, address);
}

// Prefetches what the next three samples need, each one step further than the one after it. Their
// own addresses vary much more than their callers', so they are seldom cached.
ALWAYS_INLINE void fetch_ahead(struct decoder *decoder, const uint64_t *next, uint32_t space) {
    for (int at = 0; at < 512; at += 64) __builtin_prefetch((const void *)(uintptr_t)(next[2] + at));
    __builtin_prefetch(likely_slot(decoder, next[1], space));
    struct site site = likely_slot(decoder, next[0], space)->site;
    __builtin_prefetch(&decoder->regions.at[site.region]);
    if (2 * (size_t)site.location < decoder->unwinding.rule_of_location.size)
        __builtin_prefetch(&decoder->unwinding.rule_of_location.at[2 * (size_t)site.location]);
}

// It stands apart, because a function that calls setjmp keeps its variables out of registers.
__attribute__((noinline)) static int decode(struct decoder *decoder, const uint64_t *records,
                                            size_t first, size_t end, const struct columns *out,
                                            struct tally *tally) {
    for (size_t row = first; row < end; row++) {
        struct sample sample;
        struct frame frames[MAX_FRAMES];
        uint32_t size;
        if (!parse_sample(decoder, (const uint8_t *)(uintptr_t)records[row], &sample)) return 0;
        uint64_t answer = thread_of(decoder, &sample);
        uint32_t thread = answer;
        if (row + 3 < end) fetch_ahead(decoder, records + row + 1, answer >> 32);
        int has_gap, is_whole = frames_of(decoder, &sample, answer >> 32, frames, &size, &has_gap);
        is_whole = merge_python_frames(decoder, (const uint8_t *)(uintptr_t)records[row],
                                       answer >> 32, frames, &size, is_whole);
        out->move[row] = move_to(decoder, thread % REMEMBERED_STACKS, frames, size, is_whole);
        out->location[row] = decoder->added.at[decoder->added.size - 1];
        if (sample.event != READ_EVENT) tally->cut[sample.event] += out->move[row].is_cut || has_gap;
        out->time[row] = sample.time, out->period[row] = sample.period, out->thread[row] = thread;
        out->cpu[row] = sample.cpu, out->event[row] = sample.event;
    }
    return 1;
}

// Fills rows first..end of the columns from the records that cardprof_scan listed.
EXPORT int cardprof_decode(struct decoder *decoder, const uint64_t *records, size_t first,
                           size_t end, const struct columns *out, struct tally *tally) {
    if (setjmp(out_of_memory)) return 0;
    return decode(decoder, records, first, end, out, tally);
}

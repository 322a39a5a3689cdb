#include "python.h"

#include "../../../../../agent/shims/python/trailer.h"
#include "sites.h"

// One sample's Python frames, innermost first.
struct python_stack {
    struct python_evaluator evaluator;
    uint32_t count;
    struct python_frame *at, room[PYTHON_MAX_FRAMES + 2];
};

uint32_t python_location(struct decoder *decoder, struct frame frame) {
    uint32_t region = region_at(decoder, PYTHON_SPACE, frame.address);
    return intern(&decoder->locations, 2, decoder->regions.at[region].module, frame.line);
}

// Returns whether the record has any Python frames.
static int read_trailer(const uint8_t *record, struct python_stack *python) {
    struct perf_event_header header;
    struct python_trailer trailer;
    memcpy(&header, record, sizeof header);
    if (!(header.misc & PYTHON_TRAILER) || header.size < sizeof header + sizeof trailer) return 0;
    size_t end = header.size - sizeof trailer;
    memcpy(&trailer, record + end, sizeof trailer);
    if (trailer.count > PYTHON_MAX_FRAMES + 1 || trailer.count * sizeof *python->at > end) return 0;
    python->evaluator = trailer.evaluator, python->count = trailer.count,
    python->at = python->room + 1;
    memcpy(python->at, record + end - trailer.count * sizeof *python->at,
           trailer.count * sizeof *python->at);
    return python->count;
}

static int is_gap(const struct python_frame *frame) { return frame->key < PYTHON_FIRST_KEY; }

// Gives every Python frame its stack address. Returns 0 if the thread was running no Python.
static int place(const struct decoder *decoder, struct python_stack *python,
                 const struct frame *frames, uint32_t count, int is_whole) {
    uint64_t counters[MAX_FRAMES], tops[MAX_FRAMES];  // Of the evaluator's frames.
    uint32_t calls = 0, without_frames = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (frames[i].address - python->evaluator.start >= python->evaluator.size ||
            !decoder->frame_tops[i])
            continue;
        uint64_t end = i + 1 < count ? decoder->frame_tops[i + 1] : 0;
        without_frames += end && end <= python->at[0].stack_address;
        counters[calls] = frames[i].address, tops[calls++] = decoder->frame_tops[i];
    }
    int has_all = !is_gap(&python->at[python->count - 1]);
    if (python->count == 1 && !has_all && !calls) return 0;
    if (!python->at[0].stack_address && is_whole && has_all && calls > python->count)
        without_frames = calls - python->count;
    python_pair_frames(python->at, python->count, python->evaluator, counters + without_frames,
                       tops + without_frames, calls - without_frames);
    if (without_frames && python->at[0].may_lack_callees) {
        *--python->at = (struct python_frame){.key = PYTHON_IN_LINUX, .stack_address = tops[0]};
        python->count++;
    }
    return 1;
}

static int is_folded(struct decoder *decoder, struct frame frame) {
    if (frame.space == GAP_SPACE) return 0;
    uint32_t region = site_at(decoder, frame.space, frame.address).region;
    return decoder->regions.at[region].is_folded;
}

// Says where a space has the evaluator. It runs inside a callback, so the room must be there.
EXPORT void cardprof_set_evaluator(struct decoder *decoder, uint32_t space, uint64_t start,
                                   uint64_t size) {
    if (space < decoder->evaluators.size)
        decoder->evaluators.at[space] = (struct python_evaluator){start, size};
}

// Marks a stack that runs Python's code although nothing has read its frames. The mark becomes the
// caller of the outermost evaluator, and the interpreter's frames stay, since they are all there is.
static int mark_if_unread(struct decoder *decoder, uint32_t space, struct frame *frames,
                          uint32_t *count, int is_whole) {
    struct python_evaluator evaluator = decoder->evaluators.at[space];
    uint32_t at = evaluator.size ? *count : 0;
    while (at && frames[at - 1].address - evaluator.start >= evaluator.size) at--;
    if (!at) return is_whole;
    if (*count == MAX_FRAMES) --*count, is_whole = 0;
    if (at > *count) at = *count;
    memmove(frames + at + 1, frames + at, (*count - at) * sizeof *frames);
    frames[at] = (struct frame){PYTHON_NOT_LOADED, PYTHON_SPACE};
    ++*count;
    return is_whole;
}

int merge_python_frames(struct decoder *decoder, const uint8_t *record, uint32_t space,
                        struct frame *frames, uint32_t *count, int is_whole) {
    struct python_stack python;
    if (!read_trailer(record, &python)) return mark_if_unread(decoder, space, frames, count, is_whole);
    if (!place(decoder, &python, frames, *count, is_whole)) return is_whole;
    struct frame merged[MAX_FRAMES + PYTHON_MAX_FRAMES + 2];
    const uint64_t *tops = decoder->frame_tops;
    uint32_t size = 0, next = 0, leaf = 0, natives = frames[0].address ? *count : 0;
    while (leaf < natives && frames[leaf].space == LINUX_SPACE) merged[size++] = frames[leaf++];
    uint32_t last_placed = natives;  // The outermost frame whose stack pointer is known.
    while (last_placed > leaf + 1 && !tops[last_placed - 1]) last_placed--;

    int is_leaf_hidden = 0;
    for (uint32_t i = leaf; i <= natives; i++) {
        uint32_t caller = i + 1;
        while (caller < last_placed && !tops[caller]) caller++;
        // The Python frames that this native frame runs come before it.
        uint32_t end = next;
        if (i >= last_placed)
            end = python.count;
        else if (tops[i] && caller < last_placed)
            while (end < python.count && python.at[end].stack_address < tops[caller]) end++;
        int is_hidden = i < natives && is_folded(decoder, frames[i]);
        int stays_leaf = i == leaf && i < natives;
        if (stays_leaf) merged[size++] = frames[i], is_leaf_hidden = is_hidden;
        // Time in the interpreter is the Python function's own, unless other native code called it.
        if (is_leaf_hidden && size == leaf + 1 && !next && end && !is_gap(&python.at[0])) size--;
        for (; next < end; next++)
            merged[size++] = (struct frame){python.at[next].key, PYTHON_SPACE,
                                            .line = python.at[next].line};
        int is_entry = is_whole && i + 1 == natives;
        if (i < natives && !stays_leaf && (!is_hidden || is_entry)) merged[size++] = frames[i];
    }
    *count = size < MAX_FRAMES ? size : MAX_FRAMES;
    memcpy(frames, merged, *count * sizeof *frames);
    return is_whole && size <= MAX_FRAMES;
}

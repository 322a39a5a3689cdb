// Follows a thread's chain of frames, and the list of threads. See frames.h.
#include "frames.h"

#include "codes.h"
#include "objects.h"

#define FRAME_BYTES 112  // They hold every field that is read, but for the locals.
#define MOST_STEPS 65536  // A damaged list may be a circle.
// Before 3.11 a thread's state has only its pthread_t, in which glibc keeps the tid.
#ifdef __aarch64__
#define PTHREAD_TID 0xd0
#else
#define PTHREAD_TID 0x2d0
#endif

int python_open(struct python_walker *walker, const struct python_interpreter *interpreter,
                python_reader *read, python_describer *describe, void *context) {
    if (interpreter->version < OLDEST_PYTHON || interpreter->version > NEWEST_PYTHON) return 0;
    if (walker->layout) memset(walker, 0, sizeof *walker);
    walker->interpreter = *interpreter, walker->layout = &python_layouts[interpreter->version];
    walker->read = read, walker->describe = describe, walker->context = context;
    // In a build without the GIL, or one that traces references, every object has a longer header.
    uint64_t type = fetch_word(walker, interpreter->code_type + OBJECT_TYPE);
    char name[5];
    return fetch_word(walker, type + OBJECT_TYPE) == type &&
           fetch(walker, name, fetch_word(walker, interpreter->code_type + TYPE_NAME), 5) &&
           !memcmp(name, "code", 5);
}

// Returns a word of a thread's state, or PYTHON_FREED_STATE if that may have been freed meanwhile.
// Its frames stay sound even then, since Python never frees those of the threads that it abandons.
static uint64_t word_of_state(const struct python_walker *walker, uint64_t state, size_t offset) {
    if (state == PYTHON_FREED_STATE) return state;
    uint64_t word = fetch_word(walker, state + offset);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return !walker->read && python_is_abandoned() ? PYTHON_FREED_STATE : word;
}

size_t python_walk(struct python_walker *walker, uint64_t thread_state, struct python_frame *frames,
                   struct python_details *details, size_t room) {
    const struct python_layout *layout = walker->layout;
    uint64_t version = walker->interpreter.version;
    if (!thread_state || !room) return 0;
    uint64_t call =
        layout->thread_call ? word_of_state(walker, thread_state, layout->thread_call) : 0;
    uint64_t address = layout->thread_frame
                           ? word_of_state(walker, thread_state, layout->thread_frame)
                           : word_of_state(walker, call, layout->call_frame);
    size_t count = 0, placed = 0, size = layout->frame_entry ? layout->frame_locals : FRAME_BYTES;
    uint64_t gap = 0;
    for (size_t steps = 0; address; steps++) {
        uint64_t copy[FRAME_BYTES / 8];
        const uint8_t *frame = view(walker, copy, address, size);
        if (!frame || count + 1 == room || steps == MOST_STEPS) {
            gap = frame ? PYTHON_TOO_DEEP : PYTHON_UNREADABLE;
            break;
        }
        // From 3.12 on, each call of the evaluator starts with a frame on the native stack.
        if (layout->entry_value && frame[layout->frame_entry] == layout->entry_value) {
            while (placed < count) frames[placed++].stack_address = address;
            address = word_in(frame, layout->frame_previous);
            continue;
        }
        uint64_t code = word_in(frame, layout->frame_code) & ~(uint64_t)1;
        uint64_t instruction = word_in(frame, layout->frame_instruction);
        struct python_place place;
        if (!python_place(walker, address, code, instruction, &place)) {
            gap = PYTHON_UNREADABLE;
            break;
        }
        if (place.is_internal && version >= 13) {
            address = word_in(frame, layout->frame_previous);
            continue;
        }
        if (details && layout->code_bytes)
            instruction = fetch_word(walker, code + layout->code_bytes) + BYTES_DATA +
                          (int32_t)instruction * (version == 10 ? 2 : 1);
        if (details)
            details[count] = (struct python_details){address, instruction, place.is_method};
        frames[count++] = (struct python_frame){place.key, version < 12 ? call : 0, place.line, 0};
        if (version == 10 || (version == 11 && frame[layout->frame_entry]))
            call = fetch_word(walker, call + layout->call_previous);
        if (version < 12) placed = count;
        address = word_in(frame, layout->frame_previous);
    }
    if (gap) {
        if (details) details[count] = (struct python_details){0};
        frames[count++] = (struct python_frame){.key = gap};
    }
    return count;
}

uint32_t python_tid_of(struct python_walker *walker, uint64_t state) {
    const struct python_layout *layout = walker->layout;
    uint64_t place = state + layout->thread_tid;
    if (!layout->thread_tid)
        place = fetch_word(walker, state + layout->thread_pthread) + PTHREAD_TID;
    uint32_t tid;
    return fetch(walker, &tid, place, sizeof tid) ? tid : 0;
}

size_t python_threads(struct python_walker *walker, struct python_thread *threads, size_t room) {
    const struct python_layout *layout = walker->layout;
    uint64_t runtime = walker->interpreter.runtime, first = layout->runtime_interpreters;
    uint64_t next = layout->interpreter_next, head = layout->interpreter_threads;
    if (layout->published_threads) {
        first = fetch_word(walker, runtime + layout->published_interpreters);
        next = fetch_word(walker, runtime + layout->published_next);
        head = fetch_word(walker, runtime + layout->published_threads);
    }
    size_t count = 0, steps = 0;
    for (uint64_t interpreter = fetch_word(walker, runtime + first);
         interpreter && steps++ < MOST_STEPS;
         interpreter = fetch_word(walker, interpreter + next)) {
        for (uint64_t state = fetch_word(walker, interpreter + head);
             state && count < room && steps++ < MOST_STEPS;
             state = fetch_word(walker, state + layout->thread_next)) {
            uint32_t tid = python_tid_of(walker, state);
            if (tid) threads[count++] = (struct python_thread){tid, state};
        }
    }
    return count;
}

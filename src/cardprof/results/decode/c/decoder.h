// The state of the decoder, which turns perf samples into columns, and their stacks into moves.
// results/decode/native.py mirrors this, and results/decode/__init__.py defines the terms.
//
// It knows nothing of mappings. It asks Python who owns an address, and remembers the answer (a
// region) until Python retires it. Samples must therefore be decoded in order of time.
//
// Calls run one way: decoder.c > unwind.c > unwind_chain.c > unwind_rules.c > sites.c > table.c,
// decoder.c > python.c > sites.c, and decoder.c, rings.c > sample.c.
#pragma once
#include "../../../../../agent/shims/python/frame.h"
#include "../../../../../agent/shims/ring/sparse.h"
#include "moves.h"
#include "table.h"

#define REGISTERS 33
#define FROM_CFA 255

enum { LINUX_SPACE, GUEST_SPACE };  // Processes' address spaces are numbered after these.
#define GAP_SPACE UINT32_MAX        // Of a frame that only marks where callers may be missing.
enum machine { OTHER_MACHINE, X86_64, AARCH64 };

// Which fields one event's samples have.
struct layout {
    uint64_t sample_type, read_format, branch_sample_type, register_mask, period;
};

enum region_flag { REGION_UNMAPPED = 1, REGION_FOLDED = 2 };
struct region {
    uint64_t first, last, bias;  // A location's offset is its address minus the bias.
    uint32_t module;
    uint32_t space : 29, is_unmapped : 1, is_folded : 1, is_live : 1;
};

// How to get from a frame's registers to its caller's, in DWARF's register numbers.
// symbols/unwind/ explains the first two, as Method and Call.
enum rule_kind { RULE_UNKNOWN, RULE_TABLE, RULE_FRAME_POINTER, RULE_INFERRED, RULE_GUESS };
enum call_kind { CALL_UNKNOWN, NO_CALL, CALL_TO_TABLE, CALL_TO_ANYWHERE, FUNCTION_START };
enum save_kind { SAVE_UNDEFINED, SAVE_IN_MEMORY, SAVE_IS_VALUE };
struct rule {
    uint8_t kind, cfa_register, cfa_is_in_memory, is_signal_frame, call, starts_thread;
    int32_t cfa_offset, cfa_addend;
    uint32_t count;
    struct save {
        uint8_t target, kind, base;
        int32_t offset;
    } saves[REGISTERS];
};

// Each callback answers 0 if Python raised an exception, which ends the decoding.
struct questions {
    uint64_t (*thread)(uint32_t pid, uint32_t tid);          // space << 32 | thread
    uint32_t (*region)(uint32_t space, uint64_t address);    // From cardprof_add_region.
    uint32_t (*rule)(uint32_t module, uint64_t offset, int is_return);  // From cardprof_add_rule.
};

struct tally {
    uint64_t malformed, throttles;
    uint64_t *cut;  // For each event.
};

// An address that has been looked up.
struct site {
    uint32_t region : 31;
    uint32_t is_plain_caller : 1;  // It has passed all of follow_chain's checks.
    uint32_t location;
};

struct frame {
    uint64_t address;
    uint32_t space;
    union {
        uint32_t line;      // Of a Python frame.
        uint32_t location;  // Of a plain caller, to spare a second look-up. Otherwise 0.
    };
};

// The latest stack of the threads that share this slot.
struct stack {
    uint64_t generation;
    uint32_t size, is_whole;
    uint32_t skipped;                 // Outer frames that were no code.
    struct frame frames[MAX_FRAMES];  // Outermost first.
};

// What the unwind*.c files keep between samples.
struct unwinding {
    struct table asked;                // Locations, each as sampled or as before a return address.
    ARRAY(uint32_t) answers;           // Their rules.
    ARRAY(uint32_t) rule_of_location;  // The same, two for each location that has a number.
    uint64_t words[MOST_COPIED_WORDS];  // The sparse stack that is being walked. Otherwise zeros.
};

#define SITE_BITS 19

struct decoder {
    struct questions ask;
    enum machine machine;
    uint32_t max_stack;
    ARRAY(struct layout) layouts;
    ARRAY(struct region) regions;
    ARRAY(struct rule) rules;
    struct table ids, threads, places, locations;
    ARRAY(uint32_t) added;  // The locations of the moves so far.
    ARRAY(uint32_t) event_of_id;
    ARRAY(uint64_t) thread_answers;
    ARRAY(uint32_t) region_of_place;  // A place is a page, or a smaller part of one.
    ARRAY(struct python_evaluator) evaluators;  // By space. Most have none.
    struct unwinding unwinding;
    // The stack pointer in each of the latest sample's frames, or 0 where it is not known.
    uint64_t frame_tops[MAX_FRAMES];
    uint64_t generation;  // Grows whenever a region is retired.
    struct stack last[REMEMBERED_STACKS];
    struct known_site {
        uint64_t address;
        struct site site;
    } sites[1 << SITE_BITS];
};

// Knows each kernel that the program launches: whether it may be measured, and what it still lacks.
//
// A *site* is a kernel with one size, stack and device. Launches of a site are taken to do the same
// work, so each of them can give another set of its metrics. measuring.c locks for all but
// `candidates_note_run`.
#pragma once
#include "cupti_abi.h"
#include "log/trace_names.h"
#include "ranges.h"
#include "ranges_abi.h"

// In launches: the shortest *long loop*, such as a training step, and the most within one that may
// all repeat recent sites, as a model's layers do.
#define LONG_LOOP 100
#define LONGEST_REPEATS 300

// The types of EVENT_UNMEASURED. vendors/nvidia/trace.py turns them into words.
enum reason { NOT_CHOSEN, COLLECTIVE, COOPERATIVE, OVERLAPPING, IN_GRAPH, BUSY, WAITING };

struct tally {
    uint32_t launches, measured[MOST_SETS];
};

struct kernel {
    text_id name;
    uint32_t session, reasons;  // A bit for each that has been logged.
    uint32_t sites, measured_sites, attempts;
    int ran_alone;  // Once at least, so it waits for no other stream's kernel.
    int was_overlapped;
    int ends_unaided;  // It has ended while its thread was held, so it waits for nothing from that.
    uint64_t longest_ns;
    struct tally tally;
};

struct site {
    struct site *next;
    struct kernel *kernel;
    struct site_key {
        text_id name, stack, after;
        uint32_t device;
        struct nv_launch_size size;
    } key;
    uint64_t launched_at;  // In all kernels' launches.
    int was_measured, has_come_round;  // The latter: this launch is a long loop after the last.
    unsigned window, in_window;  // The last that it was measured in, and how often.
    struct tally tally;
};

// Forgets the last session, and reads what this one asks for.
void candidates_attach(unsigned set_count);
// Returns whether the session names the kernels to measure.
int candidates_are_chosen(void);

// Returns NULL only if there is no memory.
struct kernel *candidates_kernel(const char *symbol);
// Counts a launch, and returns its site, or NULL if that kernel or site is not to be measured.
struct site *candidates_note_launch(struct kernel *kernel, struct site_key key);
// Returns whether this launch of the site should be measured with the set.
int candidates_need(const struct site *site, unsigned set);
void candidates_note_measured(struct site *site, unsigned set);
// Notes that a kernel has passed its rehearsal. More may follow, and each would end a window.
void candidates_note_unaided(struct kernel *kernel);
int candidates_are_in_long_loop(void);
// Returns whether a window for this launch would soon end, and a longer one is likely to come.
int candidates_can_wait(const struct site *site);
// Logs why a kernel is left alone, once. For all reasons but IN_GRAPH, it is then never measured.
void candidates_leave(struct kernel *kernel, enum reason reason);

// Takes the times of a launch that was not measured.
void candidates_note_run(const struct nv_kernel *run);
// Sets `ran_alone` for each kernel of which a recent run saw no other stream begin one.
void candidates_judge_runs(void);

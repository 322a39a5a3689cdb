// Samples young threads through an event of each whole CPU.
//
// A thread's inherited event starts with a whole period, so a thread that ends sooner leaves no
// sample. A CPU's event keeps its pace from one thread to the next. A thread is *young* from the
// record of its fork until its inherited event has taken YOUNG_SAMPLES samples. While the CPUs'
// events run, their samples of a young thread are kept in place of the inherited event's. All their
// other samples are dropped, so totals, losses and older threads are as they are without them.
// They sample only user mode, so the inherited event's samples in Linux are always kept.
//
// The CPUs' events wake idle CPUs and interrupt other programs. So they run only at the start, and
// for as long as threads keep ending young.
//
// Linux reports the exit of a thread that it stops following, as at a set-user-ID program. A thread
// whose exit may have been missed is forgotten, and then has its inherited event's samples again.
#pragma once
#include "code_map.h"

#define YOUNG_SAMPLES 16
#define YOUNG_SLOTS 4096

struct young_thread {
    uint32_t pid, tid;  // The pid is 0 in an empty slot.
    uint64_t born_ns;
    uint64_t grown_ns;  // UINT64_MAX while it is young.
    uint32_t samples;   // Of its inherited event.
};

// Its times are on the samples' clock.
struct young {
    int *events;  // The descriptors of the CPUs' events.
    size_t event_count;
    uint64_t *ids;  // Those of the inherited event, if samples have one.
    size_t id_count;
    int64_t clock_shift_ns;
    int is_running, is_stopped;
    uint64_t since_ns, until_ns;  // When the CPUs' events last ran.
    uint64_t wanted_until_ns;
    uint64_t gaps, doubted_until_ns;  // Of the side band.
    struct young_thread threads[YOUNG_SLOTS];  // By tid. A newer thread displaces an older one.
};

// Each returns 0 if memory ran out.
int add_cpu_event(struct young *young, int descriptor);
int add_inherited_id(struct young *young, uint64_t id);
void free_young(struct young *young);

// Forgets every thread if the side band has had a new gap. Call it after `read_changes`.
void notice_gaps(struct young *young, const struct code_map *map);
// Takes the changes of the side band, in order of time with the samples.
void follow_change(struct young *young, const struct change *change);

// Each returns whether a sample is kept. `task` is the number of its word with the pid and tid.
int keeps_inherited_sample(struct young *young, struct words record, uint32_t task);
int keeps_cpu_sample(struct young *young, struct words record, uint32_t task);

// Lets the CPUs' events run for the start of a session.
void start_cpu_events(struct young *young);
// Starts or stops the CPUs' events, as the threads that have ended call for.
void steer_cpu_events(struct young *young);
// Stops the CPUs' events for good. The side band must run until then.
void stop_cpu_events(struct young *young);

// The exchange: it puts the shim's samples in the place of as many of Linux's. It runs in the
// agent.
//
// A thread's timer ticks a little faster than the session's event. Each sample that Linux takes of
// the thread in user mode is dropped, and one answer is kept for it; the spare answers are dropped.
// So every total stays Linux's, and a kept sample's native and Python frames are of one instant.
// agent/python/exchange.py drives it. Every exported function may be called from any thread.
#pragma once
#include <pthread.h>

#include "../frames.h"
#include "calls.h"
#include "ring/filter.h"

#define MOST_HEAD_WORDS 8
#define MOST_IDS 4096
#define THREAD_BUCKETS 1024
#define FEED_BYTES (2 << 20)
#define MOST_DESCRIPTION_BYTES (2 << 20)
#define LINGERING_NS 200000000  // What has ended stays this long, for its last samples.

enum log_state { LOG_UNUSABLE, LOG_UNKNOWN_INTERPRETER, LOG_OPEN };

struct python_process {
    struct python_process *next;
    struct python_log *log;
    struct python_evaluator evaluator;
    uint64_t consumed[PYTHON_LANES];
    uint64_t ended_ns;  // UINT64_MAX until then, as for a timer.
    uint32_t pid, is_stopped;
};

struct python_timer {
    struct python_timer *next;  // In its bucket.
    struct python_process *process;
    uint64_t started_ns, ended_ns;
    uint32_t tid;
    int descriptor, is_paused;
    int owed;  // How many more of Linux's samples have been dropped than answers kept.
    uint32_t waiting, answers, unanswered;
    uint64_t head[MOST_HEAD_WORDS];  // The fields of the last sample that was dropped.
    struct calls calls;
};

// The ring through which answers reach one filter, in the form of Linux's own samples.
struct feed {
    struct exchange *exchange;
    struct feed *next;
    struct perf_event_mmap_page *page;
};

struct exchange {
    pthread_mutex_t lock;
    struct sample_layout layout;
    uint64_t ids[MOST_IDS];  // Those of the event that answers stand for, if samples have one.
    uint32_t id_count, takes_answers, cpu_field;
    int is_off;  // The session records nothing for now, so no timer runs.
    int64_t clock_shift_ns;
    uint64_t tidied_ns;
    struct feed *feeds;
    struct python_process *processes;
    struct python_timer *by_tid[THREAD_BUCKETS], **by_descriptor;
    size_t descriptor_bound;
    uint8_t descriptions[MOST_DESCRIPTION_BYTES];
    size_t description_bytes;
    uint64_t scratch[sizeof(struct python_sample) / 8 + 4 * PYTHON_MAX_FRAMES];
};

// logs.c. Moves what is new in a process's log to the feed and to the descriptions.
void read_log(struct feed *feed, struct python_process *process);

// samples.c. The filter's `amend` hook.
uint64_t *amend_sample(void *feed, struct words record, uint64_t *start, uint64_t *end);

// exchange.c.
uint64_t sample_time_ns(const struct exchange *exchange);
struct python_timer *timer_of(const struct exchange *exchange, uint32_t tid);
struct python_process *python_process_of(const struct exchange *exchange, uint32_t pid);
int may_tick(const struct exchange *exchange, const struct python_process *process);
void pause_timer(struct python_timer *timer, int is_paused);

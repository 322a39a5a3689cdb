#include "young.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>

// The CPUs' events run this long at the start, this much longer for each thread that ends young,
// and at most this long after the last one.
#define AT_START_NS 500000000ull
#define FOR_AN_EXIT_NS 250000000ull
#define LONGEST_NS 10000000000ull

static uint64_t now_ns(const struct young *young) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec - young->clock_shift_ns;
}

int add_cpu_event(struct young *young, int descriptor) {
    int *events = realloc(young->events, (young->event_count + 1) * sizeof *events);
    if (!events) return 0;
    young->events = events;
    events[young->event_count++] = descriptor;
    return 1;
}

int add_inherited_id(struct young *young, uint64_t id) {
    uint64_t *ids = realloc(young->ids, (young->id_count + 1) * sizeof *ids);
    if (!ids) return 0;
    young->ids = ids;
    ids[young->id_count++] = id;
    return 1;
}

void free_young(struct young *young) {
    free(young->events);
    free(young->ids);
}

void notice_gaps(struct young *young, const struct code_map *map) {
    if (!young->event_count || young->gaps == map->gaps) return;
    memset(young->threads, 0, sizeof young->threads);
    young->gaps = map->gaps, young->doubted_until_ns = now_ns(young);
}

static struct young_thread *thread_of(struct young *young, uint32_t pid, uint32_t tid) {
    struct young_thread *thread = &young->threads[tid % YOUNG_SLOTS];
    return pid && thread->pid == pid && thread->tid == tid ? thread : NULL;
}

// A thread that executes a program takes its leader's tid, and no record ends its old one.
static void forget_all_but_leader(struct young *young, uint32_t pid) {
    for (struct young_thread *thread = young->threads; thread < young->threads + YOUNG_SLOTS; thread++)
        if (thread->pid == pid && thread->tid != pid) thread->pid = 0;
}

static void run_longer(struct young *young, uint64_t time_ns) {
    uint64_t until_ns = (young->wanted_until_ns > time_ns ? young->wanted_until_ns : time_ns) + FOR_AN_EXIT_NS;
    young->wanted_until_ns = until_ns < time_ns + LONGEST_NS ? until_ns : time_ns + LONGEST_NS;
}

void follow_change(struct young *young, const struct change *change) {
    if (!young->event_count) return;
    if (change->type == PERF_RECORD_FORK && change->time > young->doubted_until_ns) {
        young->threads[change->tid % YOUNG_SLOTS] =
            (struct young_thread){change->pid, change->tid, change->time, UINT64_MAX, 0};
    } else if (change->type == PERF_RECORD_COMM) {
        forget_all_but_leader(young, change->pid);
    } else if (change->type == PERF_RECORD_EXIT) {
        struct young_thread *thread = thread_of(young, change->pid, change->tid);
        if (thread && thread->samples < YOUNG_SAMPLES) run_longer(young, change->time);
        if (thread) thread->pid = 0;
        if (change->tid == change->pid) forget_all_but_leader(young, change->pid);
    }
}

static int is_of_inherited_event(const struct young *young, struct words record) {
    for (size_t i = 0; i < young->id_count; i++)
        if (young->ids[i] == word(record, 1)) return 1;
    return !young->id_count;
}

int keeps_inherited_sample(struct young *young, struct words record, uint32_t task) {
    if (!young->event_count) return 1;
    uint64_t time_ns = word(record, task + 1);
    struct young_thread *thread = thread_of(young, word(record, task), word(record, task) >> 32);
    if (!thread || time_ns > thread->grown_ns || !is_of_inherited_event(young, record)) return 1;
    if (++thread->samples == YOUNG_SAMPLES) thread->grown_ns = time_ns;
    int is_in_user_mode = (header_of(record).misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_USER;
    return !is_in_user_mode || time_ns < young->since_ns || time_ns >= young->until_ns;
}

int keeps_cpu_sample(struct young *young, struct words record, uint32_t task) {
    uint64_t time_ns = word(record, task + 1);
    const struct young_thread *thread = thread_of(young, word(record, task), word(record, task) >> 32);
    return thread && thread->born_ns <= time_ns && time_ns <= thread->grown_ns;
}

void steer_cpu_events(struct young *young) {
    uint64_t time_ns = now_ns(young);
    int is_wanted = !young->is_stopped && time_ns < young->wanted_until_ns;
    if (is_wanted == young->is_running) return;
    for (size_t i = 0; i < young->event_count; i++)
        ioctl(young->events[i], is_wanted ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
    young->is_running = is_wanted;
    if (is_wanted) young->since_ns = time_ns;
    young->until_ns = is_wanted ? UINT64_MAX : time_ns;
}

void start_cpu_events(struct young *young) {
    young->is_stopped = 0;
    young->wanted_until_ns = now_ns(young) + AT_START_NS;
    steer_cpu_events(young);
}

void stop_cpu_events(struct young *young) {
    young->is_stopped = 1;
    steer_cpu_events(young);
}

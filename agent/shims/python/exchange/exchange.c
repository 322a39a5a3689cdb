// Keeps the exchange's lists of processes and timers. See exchange.h.
#include "exchange.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FEED_HEADER_BYTES 4096

uint64_t sample_time_ns(const struct exchange *exchange) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec - exchange->clock_shift_ns;
}

struct python_timer *timer_of(const struct exchange *exchange, uint32_t tid) {
    struct python_timer *timer = exchange->by_tid[tid % THREAD_BUCKETS];
    while (timer && timer->tid != tid) timer = timer->next;
    return timer;
}

struct python_process *python_process_of(const struct exchange *exchange, uint32_t pid) {
    struct python_process *process = exchange->processes;
    while (process && (process->pid != pid || process->ended_ns != UINT64_MAX))
        process = process->next;
    return process;
}

int may_tick(const struct exchange *exchange, const struct python_process *process) {
    return !exchange->is_off && !process->is_stopped && process->ended_ns == UINT64_MAX;
}

void pause_timer(struct python_timer *timer, int is_paused) {
    if (timer->is_paused == is_paused) return;
    ioctl(timer->descriptor, is_paused ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE, 0);
    timer->is_paused = is_paused;
}

static void remove_timer(struct exchange *exchange, struct python_timer *timer) {
    struct python_timer **link = &exchange->by_tid[timer->tid % THREAD_BUCKETS];
    while (*link != timer) link = &(*link)->next;
    *link = timer->next;
    exchange->by_descriptor[timer->descriptor] = NULL;
    close(timer->descriptor);
    forget_calls(&timer->calls);
    free(timer);
}

static void stop_timers(struct exchange *exchange, struct python_process *process) {
    for (size_t i = 0; i < exchange->descriptor_bound; i++)
        if (exchange->by_descriptor[i] && exchange->by_descriptor[i]->process == process)
            pause_timer(exchange->by_descriptor[i], 1);
    __atomic_store_n(&process->log->is_armed, 0, __ATOMIC_SEQ_CST);
    process->is_stopped = 1;
}

// Frees the processes and timers that had ended by that time.
static void remove_ended(struct exchange *exchange, uint64_t time_ns) {
    for (size_t i = 0; i < exchange->descriptor_bound; i++) {
        struct python_timer *timer = exchange->by_descriptor[i];
        if (timer && (timer->ended_ns <= time_ns || timer->process->ended_ns <= time_ns))
            remove_timer(exchange, timer);
    }
    for (struct python_process **link = &exchange->processes, *process; (process = *link);) {
        if (process->ended_ns > time_ns) {
            link = &process->next;
            continue;
        }
        *link = process->next;
        __atomic_store_n(&process->log->is_armed, 0, __ATOMIC_SEQ_CST);
        madvise(process->log->lanes, sizeof process->log->lanes, MADV_REMOVE);
        munmap(process->log, sizeof *process->log);
        free(process);
    }
}

// The filter's `before_round` hook.
static void read_logs(void *context) {
    struct feed *feed = context;
    struct exchange *exchange = feed->exchange;
    pthread_mutex_lock(&exchange->lock);
    for (struct python_process *process = exchange->processes; process; process = process->next) {
        read_log(feed, process);
        if (!process->is_stopped && __atomic_load_n(&process->log->is_taken, __ATOMIC_SEQ_CST))
            stop_timers(exchange, process);
    }
    uint64_t now_ns = sample_time_ns(exchange);
    if (now_ns - exchange->tidied_ns > LINGERING_NS) {
        remove_ended(exchange, now_ns - LINGERING_NS);
        exchange->tidied_ns = now_ns;
    }
    pthread_mutex_unlock(&exchange->lock);
}

// Returns a new exchange, or NULL. Answers stand for the samples of the event with these ids, or
// for all samples if there are no ids; but for none unless `takes_answers`.
EXPORT struct exchange *cardprof_new_exchange(uint32_t task_field, uint32_t cpu_field,
                                              uint32_t chain_field, int takes_answers,
                                              const uint64_t *ids, uint32_t id_count,
                                              int64_t clock_shift_ns) {
    struct exchange *exchange = calloc(1, sizeof *exchange);
    if (!exchange) return NULL;
    pthread_mutex_init(&exchange->lock, NULL);
    exchange->layout = (struct sample_layout){task_field, chain_field};
    exchange->cpu_field = cpu_field, exchange->takes_answers = takes_answers;
    exchange->clock_shift_ns = clock_shift_ns;
    exchange->id_count = id_count < MOST_IDS ? id_count : MOST_IDS;
    memcpy(exchange->ids, ids, exchange->id_count * sizeof *ids);
    return exchange;
}

// Frees the exchange, which stops its timers. No filter may use its hooks any more.
EXPORT void cardprof_free_exchange(struct exchange *exchange) {
    remove_ended(exchange, UINT64_MAX);
    for (struct feed *feed; (feed = exchange->feeds); free(feed)) {
        exchange->feeds = feed->next;
        munmap(feed->page, FEED_HEADER_BYTES + FEED_BYTES);
    }
    free(exchange->by_descriptor);
    free(exchange);
}

// Fills in the hooks for one more filter. Returns 0 if memory ran out.
EXPORT int cardprof_new_feed(struct exchange *exchange, struct filter_hooks *hooks) {
    struct feed *feed = malloc(sizeof *feed);
    struct perf_event_mmap_page *page =
        mmap(NULL, FEED_HEADER_BYTES + FEED_BYTES, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (!feed || page == MAP_FAILED) {
        free(feed);
        return 0;
    }
    page->data_offset = FEED_HEADER_BYTES, page->data_size = FEED_BYTES;
    *feed = (struct feed){exchange, exchange->feeds, page};
    exchange->feeds = feed;
    *hooks = (struct filter_hooks){feed, page, read_logs, amend_sample};
    return 1;
}

// Starts to read a process's log, from a file that cannot shrink. Returns an enum log_state.
EXPORT int cardprof_add_python_log(struct exchange *exchange, uint32_t pid, int file) {
    if (lseek(file, 0, SEEK_END) != sizeof(struct python_log)) return LOG_UNUSABLE;
    struct python_log *log = mmap(NULL, sizeof *log, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (log == MAP_FAILED) return LOG_UNUSABLE;
    enum log_state state = log->magic != PYTHON_LOG_MAGIC ? LOG_UNUSABLE
                           : log->is_known                ? LOG_OPEN
                                                          : LOG_UNKNOWN_INTERPRETER;
    struct python_process *process = state == LOG_OPEN ? calloc(1, sizeof *process) : NULL;
    if (!process) {
        munmap(log, sizeof *log);
        return state == LOG_OPEN ? LOG_UNUSABLE : state;
    }
    process->log = log, process->pid = pid, process->evaluator = log->evaluator,
    process->ended_ns = UINT64_MAX;
    // A prepared process's log may have served earlier sessions.
    for (int lane = 0; lane < PYTHON_LANES; lane++)
        log->cursors[lane].consumed = process->consumed[lane] = log->cursors[lane].written / 8 * 8;
    log->session++;
    pthread_mutex_lock(&exchange->lock);
    process->next = exchange->processes, exchange->processes = process;
    __atomic_store_n(&log->is_armed, 1, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&log->is_taken, __ATOMIC_SEQ_CST)) stop_timers(exchange, process);
    pthread_mutex_unlock(&exchange->lock);
    return LOG_OPEN;
}

// Stops a process's timers, since it has ended or run another program. Returns whether it had
// taken the signal. What is still in its log is read.
EXPORT int cardprof_end_python_log(struct exchange *exchange, uint32_t pid) {
    pthread_mutex_lock(&exchange->lock);
    struct python_process *process = python_process_of(exchange, pid);
    int is_taken = process && process->log->is_taken;
    if (process) {
        int was_stopped = process->is_stopped;
        stop_timers(exchange, process);
        process->is_stopped = was_stopped, process->ended_ns = sample_time_ns(exchange);
    }
    pthread_mutex_unlock(&exchange->lock);
    return is_taken;
}

static int make_room_for(struct exchange *exchange, size_t descriptor) {
    size_t old = exchange->descriptor_bound;
    if (descriptor < old) return 1;
    struct python_timer **table =
        realloc(exchange->by_descriptor, 2 * (descriptor + 1) * sizeof *table);
    if (!table) return 0;
    exchange->by_descriptor = table, exchange->descriptor_bound = 2 * (descriptor + 1);
    memset(table + old, 0, (exchange->descriptor_bound - old) * sizeof *table);
    return 1;
}

// Takes over the descriptor of a thread's timer, which is disabled, and starts it.
EXPORT void cardprof_add_timer(struct exchange *exchange, uint32_t pid, uint32_t tid,
                               int descriptor) {
    pthread_mutex_lock(&exchange->lock);
    struct python_process *process = python_process_of(exchange, pid);
    struct python_timer *timer = timer_of(exchange, tid);
    if (timer) remove_timer(exchange, timer);
    timer = process && make_room_for(exchange, descriptor) ? calloc(1, sizeof *timer) : NULL;
    if (timer) {
        struct python_timer **bucket = &exchange->by_tid[tid % THREAD_BUCKETS];
        timer->next = *bucket, timer->process = process, timer->tid = tid,
        timer->descriptor = descriptor;
        timer->started_ns = sample_time_ns(exchange), timer->ended_ns = UINT64_MAX,
        timer->is_paused = 1;
        *bucket = exchange->by_descriptor[descriptor] = timer;
        pause_timer(timer, !may_tick(exchange, process));
    } else {
        close(descriptor);
    }
    pthread_mutex_unlock(&exchange->lock);
}

// Stops or starts all timers, as the session's recording does.
EXPORT void cardprof_switch_timers(struct exchange *exchange, int is_on) {
    pthread_mutex_lock(&exchange->lock);
    exchange->is_off = !is_on;
    for (size_t i = 0; i < exchange->descriptor_bound; i++) {
        struct python_timer *timer = exchange->by_descriptor[i];
        if (timer) pause_timer(timer, !may_tick(exchange, timer->process));
    }
    pthread_mutex_unlock(&exchange->lock);
}

// Lets go of the timer of a thread that has ended.
EXPORT void cardprof_end_timer(struct exchange *exchange, uint32_t tid) {
    pthread_mutex_lock(&exchange->lock);
    struct python_timer *timer = timer_of(exchange, tid);
    if (timer) timer->ended_ns = sample_time_ns(exchange);
    pthread_mutex_unlock(&exchange->lock);
}

// Moves the new descriptions to `to`, which has MOST_DESCRIPTION_BYTES. Returns their size.
EXPORT size_t cardprof_take_descriptions(struct exchange *exchange, void *to) {
    pthread_mutex_lock(&exchange->lock);
    size_t size = exchange->description_bytes;
    memcpy(to, exchange->descriptions, size);
    exchange->description_bytes = 0;
    pthread_mutex_unlock(&exchange->lock);
    return size;
}

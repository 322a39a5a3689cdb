// Opens and closes the windows in which launches are measured. See measuring.h.
#include "measuring.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "candidates.h"
#include "commands.h"
#include "library.h"

#define MOST_REPEATS 32    // Of one site in a window.
#define MANY_NEEDED 8      // Launches, after which the next window takes the next set.
#define MOST_PUT_OFF 1000  // Needed launches that are let pass, in the hope of a longer window.
#define IDLE_NS 50000000
#define LONGEST_DRAINING_NS 2000000000
#define LONGEST_CALL_NS 200000000
#define MOST_ATTEMPTS 4  // To find that a kernel runs alone.
#define MOST_FAILURES 4  // To open or read a window. Then the process is measured no more.

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // A measured launch holds it throughout.
static unsigned set_count, failures, put_off;
static uint32_t calls_under_way;  // Of those that began outside a window, and must end there.
static uint64_t opened_ns, closed_ns;
static struct kernel *latest;  // The last to be launched.
static struct {
    void *context;  // NULL while there is no window.
    unsigned number, set, needless, needed, takes_new_sites;
    uint64_t last_ns;
    size_t count;
    uint32_t correlations[MOST_RANGES];
} window;
static __thread struct {
    struct site *measured;
    int is_calling;
} this_thread;

void measuring_attach(void) {
    pthread_mutex_lock(&lock);
    candidates_attach(set_count = ranges_attach());
    failures = 0, latest = NULL;
    pthread_mutex_unlock(&lock);
}

void measuring_detach(void) {
    pthread_mutex_lock(&lock);
    set_count = 0;
    pthread_mutex_unlock(&lock);
}

int measuring_is_asked(void) { return set_count > 0; }
int measuring_is_calling(void) { return this_thread.is_calling; }

static void mark(int is_begin, uint64_t time_ns) {
    trace_event((struct trace_event){.kind = EVENT_MEASURING, .type = is_begin, .monotonic_ns = time_ns});
    if (!is_begin) closed_ns = time_ns;
}

static void fail(enum problem_type type, uint32_t status) {
    if (++failures == MOST_FAILURES || type == PROBLEM_UNREAD) report_problem(type, status, NULL);
}

static void resume_tracing(void) {
    uint32_t status = commands_time(1);
    if (status) report_problem(PROBLEM_TRACING, status, NULL);
    mark(0, monotonic_ns());
}

// Reads the window's values. It ends the window unless that `goes_on`, or if anything fails.
static void read_window(int goes_on) {
    int (*push)(void *) = driver_function("cuCtxPushCurrent_v2");
    int (*pop)(void **) = driver_function("cuCtxPopCurrent_v2");
    this_thread.is_calling = 1;
    int is_pushed = !push(window.context);
    uint32_t status = ranges_read(window.correlations, window.count) ?: goes_on ? ranges_resume() : 0;
    if (status) fail(PROBLEM_UNREAD, status), goes_on = 0;
    if (!goes_on) ranges_end();
    if (is_pushed) pop(&(void *){0});
    this_thread.is_calling = 0, window.count = 0;
    if (goes_on) return;
    window.context = NULL;
    resume_tracing();
}

static void close_window(void) {
    if (window.context) read_window(0);
}

static uint32_t is_draining;

static void *drain(void *context) {
    int (*make_current)(void *) = driver_function("cuCtxSetCurrent");
    int (*synchronise)(void) = driver_function("cuCtxSynchronize");
    this_thread.is_calling = 1;
    if (!make_current(context)) synchronise();
    __atomic_store_n(&is_draining, 0, __ATOMIC_SEQ_CST);
    return NULL;
}

// Returns whether the count came to 0 in time.
static int await_zero(const uint32_t *count, uint64_t longest_ns) {
    for (uint64_t began_ns = monotonic_ns(); __atomic_load_n(count, __ATOMIC_SEQ_CST); usleep(50))
        if (monotonic_ns() - began_ns > longest_ns) return 0;
    return 1;
}

// Returns whether the context has finished all its work. What it runs may be waiting for the very
// launch that is held up here, so another thread does the waiting, and this one gives up in time.
static int await_idle(void *context, uint64_t longest_ns) {
    if (!await_zero(&calls_under_way, LONGEST_CALL_NS) || commands_are_captured()) return 0;
    is_draining = 1;
    if (!start_thread(drain, context)) return is_draining = 0;
    return await_zero(&is_draining, longest_ns);
}

// Returns whether the window is open, and this launch may be measured in it.
static int try_window(void *context, struct site *site, unsigned set) {
    struct kernel *kernel = site->kernel;
    if (!await_idle(context, LONGEST_DRAINING_NS)) {
        if ((kernel->attempts += 2) >= MOST_ATTEMPTS) candidates_leave(kernel, BUSY);
        return fail(PROBLEM_NEVER_IDLE, 0), 0;
    }
    commands_flush(0), candidates_judge_runs();
    if (!kernel->ran_alone) {
        if (++kernel->attempts >= MOST_ATTEMPTS) candidates_leave(kernel, OVERLAPPING);
        return 0;
    }
    // The code that CUPTI adds to time a kernel would be counted as the kernel's, and a fill that is
    // timed in a window never ends for CUPTI, and holds up all later records.
    uint32_t status = commands_time(0) ?: kernel->ends_unaided ? ranges_begin(context, site->key.device, set) : 0;
    if (status) return commands_time(1), fail(PROBLEM_MEASURING, status), 0;
    if (!kernel->ends_unaided) return 1;
    window.context = context, window.set = set, window.needless = window.needed = 0, window.number++;
    return 1;
}

static int open_window(void *context, struct site *site) {
    unsigned set = 0;
    while (set < set_count && !candidates_need(site, set)) set++;
    if (set == set_count || failures >= MOST_FAILURES || __atomic_load_n(&is_draining, __ATOMIC_SEQ_CST))
        return 0;
    if (site->kernel->ends_unaided) {
        int must_wait = candidates_can_wait(site);  // But some programs never settle.
        if (must_wait && ++put_off < MOST_PUT_OFF) return 0;
        window.takes_new_sites = must_wait, put_off = 0;
    }
    if (!candidates_are_chosen() && candidates_are_in_long_loop() && window.needed >= MANY_NEEDED)
        set = (window.set + 1) % set_count;
    if (latest && latest != site->kernel && latest->was_overlapped && !latest->ran_alone) {
        if (++site->kernel->attempts >= MOST_ATTEMPTS) candidates_leave(site->kernel, BUSY);
        return 0;  // That kernel may be waiting for this one.
    }
    mark(1, opened_ns = monotonic_ns());
    this_thread.is_calling = 1;
    int is_open = try_window(context, site, set);
    this_thread.is_calling = 0;
    if (!is_open) mark(0, monotonic_ns());
    return is_open;
}

// Opening a window costs as much as 200 launches in one, so it stays open for a long loop's whole turn.
static int fits_window(void *context, const struct site *site) {
    if (!site || context != window.context || !site->kernel->ends_unaided) return 0;
    if (candidates_need(site, window.set)) return window.needless = 0, window.needed++, 1;
    if (site->tally.launches == 1 && !window.takes_new_sites) return 0;
    int is_repeat = site->window == window.number;
    if (is_repeat && (site->has_come_round || site->in_window >= MOST_REPEATS)) return 0;
    if (candidates_are_chosen()) return 0;
    return candidates_are_in_long_loop() && ++window.needless <= LONGEST_REPEATS;
}

static struct site *site_of(const struct nv_call *call, text_id stack, struct kernel **kernel) {
    struct site_key key = {.stack = stack};
    int is_cooperative = strstr(call->name, "Cooperative") != NULL;
    if (!call->symbol || strstr(call->name, "MultiDevice")) return NULL;
    if (strstr(call->name, "KernelEx")) {
        const struct nv_launch_config *config = *(void *const *)call->parameters;
        if (!config) return NULL;
        key.size = config->size;
        for (uint32_t i = 0; config->attributes && i < config->attribute_count; i++)
            is_cooperative |= config->attributes[i].id == NV_COOPERATIVE && config->attributes[i].value[0];
    } else {
        key.size = ((const struct nv_launch *)call->parameters)->size;
    }
    cupti.GetDeviceId(call->context, &key.device);
    struct site *site = (*kernel = candidates_kernel(call->symbol)) ? candidates_note_launch(*kernel, key) : NULL;
    if (site && is_cooperative) candidates_leave(site->kernel, COOPERATIVE);
    return is_cooperative ? NULL : site;
}

// Lets a call go on outside any window. The caller holds the lock, and loses it.
static void let_pass(uint64_t *call_start_ns) {
    if (*call_start_ns && *call_start_ns <= closed_ns) *call_start_ns = closed_ns + 1;
    __atomic_add_fetch(&calls_under_way, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&lock);
}

void measuring_before_launch(const struct nv_call *call, text_id stack, uint64_t *call_start_ns) {
    pthread_mutex_lock(&lock);
    int is_wanted = set_count && *call_start_ns && trace_is_on() && !commands_are_captured();
    struct kernel *kernel = NULL;
    struct site *site = is_wanted ? site_of(call, stack, &kernel) : NULL;
    if (window.context && !fits_window(call->context, site)) close_window();
    if (window.context && window.count == MOST_RANGES) read_window(1);
    int is_measured = window.context || (site && open_window(call->context, site));
    latest = kernel;
    if (!is_measured) return let_pass(call_start_ns);
    this_thread.measured = site;
    if (*call_start_ns < opened_ns) *call_start_ns = opened_ns;
}

void measuring_before_other(uint64_t *call_start_ns) {
    pthread_mutex_lock(&lock);
    close_window();
    let_pass(call_start_ns);
}

static pid_t owner;  // A forked child inherits the handler below, but not CUDA.

static void close_at_exit(void) {
    if (getpid() == owner) measuring_close();
}

static void note_range(struct site *site, uint32_t correlation) {
    // The profiler's own exit handlers are newer than the collector's, and so run first. They crash
    // a thread that is still reading a window, as the collector's may be.
    if (!window.count) owner = getpid(), atexit(close_at_exit);
    int is_warm_up = site->tally.launches == 1 && !candidates_need(site, window.set);
    window.correlations[window.count++] = is_warm_up ? 0 : correlation;
    if (!is_warm_up) candidates_note_measured(site, window.set);
    site->in_window = site->window == window.number ? site->in_window + 1 : 1;
    site->window = window.number;
}

static void judge_rehearsal(struct kernel *kernel, void *context) {
    this_thread.is_calling = 1;
    if (await_idle(context, LONGEST_DRAINING_NS + 2 * kernel->longest_ns))
        candidates_note_unaided(kernel);
    else
        candidates_leave(kernel, WAITING);
    this_thread.is_calling = 0;
}

void measuring_after_call(const struct nv_call *call) {
    struct site *site = this_thread.measured;
    if (!site) return (void)__atomic_sub_fetch(&calls_under_way, 1, __ATOMIC_SEQ_CST);
    window.last_ns = monotonic_ns();
    int is_rehearsal = !window.context;
    if (!*call->status) {
        if (is_rehearsal)
            judge_rehearsal(site->kernel, call->context);
        else
            note_range(site, call->correlation);
        commands_write_measured(site->key.name, site->key.device, &site->key.size, call->correlation);
    }
    if (is_rehearsal) resume_tracing();
    this_thread.measured = NULL;
    pthread_mutex_unlock(&lock);
}

void measuring_close_if_idle(void) {
    if (!set_count || pthread_mutex_trylock(&lock)) return;
    if (monotonic_ns() - window.last_ns > IDLE_NS) close_window();
    pthread_mutex_unlock(&lock);
}

void measuring_close(void) {
    if (!set_count || this_thread.measured || this_thread.is_calling) return;
    pthread_mutex_lock(&lock);
    close_window();
    pthread_mutex_unlock(&lock);
}

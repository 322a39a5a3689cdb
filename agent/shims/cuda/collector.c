// The thread that moves CUPTI's records into the log, and the ways to wake it. See collector.h.
#include "collector.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "commands.h"
#include "library.h"
#include "log/trace_log.h"
#include "measuring.h"
#include "samples.h"

#define INTERVAL_NS 100000000
#define WATCHING_INTERVAL_NS 10000000  // A thread may be waiting for tracing to be switched on.
#define LONGEST_SETTLING_NS 2000000000
// Collecting takes about 20 us, twice as long as a launch and a wait together. So the program's
// threads spend only one part in COST_RATIO of the time on it after waits, and as much before
// messages. They may save up their part for a while, so that a few in a row are covered.
#define COST_RATIO 400
#define WAITS_SAVING_NS 200000000
#define MESSAGES_SAVING_NS 2000000000
// Beyond that, the collecting thread does it, once the GPU has been given nothing for this long.
#define QUIET_NS 50000
#define LONGEST_EXIT_NS 999999999
#define LONGEST_MESSAGE_NS 100000000

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)
#define EXCHANGE(variable, value) __atomic_exchange_n(&(variable), value, __ATOMIC_SEQ_CST)

// What the collecting thread is woken for. Serving one of them serves the earlier ones too.
enum request { AFTER_WAIT, BEFORE_MESSAGE, BEFORE_POSSIBLE_EXIT, BEFORE_EXIT, REQUEST_COUNT };
#define BIT(request) (1u << (request))

static pid_t owner;  // A forked child has neither CUDA nor the collecting thread.
static pthread_mutex_t collecting = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t following = PTHREAD_MUTEX_INITIALIZER;
static int is_ending;  // CUPTI must not be started or stopped while the driver is torn down.
static int is_attached, has_uncollected, has_finished;
static void (*follow)(void);
static uint64_t waited_ns;  // Of a wait that no command and no collection has followed, or 0.
static uint32_t requests;   // A bit for each.
static uint64_t served_ns[REQUEST_COUNT];  // Requests made before these times have been served.
static uint32_t servings;                  // Threads that wait for that sleep until this changes.

// Sleeps while `word` holds `value`, for less than a second. A thread cannot be cancelled here.
static void sleep_while(uint32_t *word, uint32_t value, uint64_t most_ns) {
    struct timespec most = {.tv_nsec = most_ns};
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, &most, NULL, 0);
}

static void wake(uint32_t *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

// Charges the time since `began_ns`. Collecting is affordable again from `affordable_ns` on.
static void spend(uint64_t *affordable_ns, uint64_t saving_ns, uint64_t began_ns) {
    uint64_t from_ns = LOAD(*affordable_ns);
    if (from_ns + saving_ns < began_ns) from_ns = began_ns - saving_ns;
    from_ns += COST_RATIO * (monotonic_ns() - began_ns);
    STORE(*affordable_ns, from_ns);
}

// The caller holds the lock.
static void flush(int is_forced) {
    if (has_finished || !is_attached) return;
    uint64_t began_ns = monotonic_ns(), answered_ns = LOAD(waited_ns);
    if (!EXCHANGE(has_uncollected, 0))
        commands_flush(is_forced);
    else if (commands_flush(is_forced))
        trace_event((struct trace_event){.kind = EVENT_COLLECTED, .monotonic_ns = began_ns});
    else
        STORE(has_uncollected, 1);
    __atomic_compare_exchange_n(&waited_ns, &answered_ns, 0, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void collect(int is_forced) {
    pthread_mutex_lock(&collecting);
    flush(is_forced);
    pthread_mutex_unlock(&collecting);
}

void collector_attach(void) { STORE(is_attached, 1); }

void collector_detach(void) {
    pthread_mutex_lock(&collecting);
    flush(1);
    STORE(is_attached, 0), STORE(has_uncollected, 0), STORE(waited_ns, 0);
    pthread_mutex_unlock(&collecting);
}

void collector_await_commands(void) {
    uint64_t began_ns = monotonic_ns();
    for (uint32_t state = trace_state(), never = 0; state == trace_state();) {
        collect(0);
        if (!LOAD(has_uncollected) || monotonic_ns() - began_ns > LONGEST_SETTLING_NS) return;
        samples_read();
        sleep_while(&never, 0, WATCHING_INTERVAL_NS);
    }
}

static void finish(void) {
    if (getpid() != owner) return;
    pthread_mutex_lock(&following);
    is_ending = 1;
    STORE(trace_control->has_follower, 0);
    pthread_mutex_unlock(&following);
    measuring_close();
    collect(0);  // Ending the samples can take longer than an exit waits.
    samples_finish();
    pthread_mutex_lock(&collecting);
    flush(1);
    STORE(has_finished, 1);
    pthread_mutex_unlock(&collecting);
}

static void request(enum request reason) {
    uint32_t before = __atomic_fetch_or(&requests, BIT(reason), __ATOMIC_SEQ_CST);
    if (!before || reason != AFTER_WAIT) wake(&requests);
}

// Returns the requests, which are none if `due_ns` came first.
static uint32_t await_requests(uint64_t due_ns) {
    uint64_t now_ns = monotonic_ns();
    if (now_ns < due_ns) sleep_while(&requests, 0, due_ns - now_ns);
    // While this request stands, further waits cost their threads no system call.
    sleep_while(&requests, BIT(AFTER_WAIT), QUIET_NS);
    return EXCHANGE(requests, 0);
}

static void serve(uint32_t reasons) {
    uint64_t began_ns = monotonic_ns();
    if (reasons & BIT(BEFORE_EXIT)) {
        finish();
    } else if (reasons & BIT(BEFORE_POSSIBLE_EXIT)) {
        measuring_close();
        samples_read();
        collect(1);
    } else {
        collect(0);
    }
    for (int reason = 0; BIT(reason) <= reasons; reason++) STORE(served_ns[reason], began_ns);
    __atomic_add_fetch(&servings, 1, __ATOMIC_SEQ_CST);
    wake(&servings);
}

// Collecting while the program launches would slow the launches, and get nothing.
static void collect_if_quiet(void) {
    uint64_t since_ns = LOAD(waited_ns);
    if (!since_ns) return;
    if (monotonic_ns() - since_ns >= QUIET_NS)
        collect(0);
    else
        __atomic_fetch_or(&requests, BIT(AFTER_WAIT), __ATOMIC_SEQ_CST);
}

static void follow_agent(void) {
    trace_check_agent();
    pthread_mutex_lock(&following);
    if (!is_ending) follow();
    pthread_mutex_unlock(&following);
}

static void *keep_collecting(void *unused) {
    pthread_setname_np(pthread_self(), "cardprof");
    for (uint64_t due_ns = monotonic_ns() + INTERVAL_NS; !LOAD(has_finished);) {
        uint32_t reasons = await_requests(due_ns);
        if (reasons & ~BIT(AFTER_WAIT)) {
            serve(reasons);
        } else if (monotonic_ns() >= due_ns) {
            collect(0);
            samples_read();
            follow_agent();
            int is_watching = trace_is_read() && !trace_is_on();
            due_ns = monotonic_ns() + (is_watching ? WATCHING_INTERVAL_NS : INTERVAL_NS);
        } else {
            collect_if_quiet();
        }
    }
    return unused;
}

void collector_start(void (*follower)(void)) {
    owner = getpid(), follow = follower;
    atexit(finish);
    STORE(trace_control->has_follower, start_thread(keep_collecting, NULL));
}

void collector_after_command(void) {
    if (!LOAD(has_uncollected)) STORE(has_uncollected, 1);
    if (LOAD(waited_ns)) STORE(waited_ns, 0);
}

void collector_after_wait(uint64_t now_ns) {
    static uint64_t affordable_ns;
    // A collection that is under way may have begun before these commands ended.
    if (!pthread_mutex_trylock(&collecting)) {
        int is_done = !LOAD(has_uncollected);
        if (!is_done && now_ns >= affordable_ns) {
            flush(0);
            spend(&affordable_ns, WAITS_SAVING_NS, now_ns);
            is_done = 1;
        }
        pthread_mutex_unlock(&collecting);
        if (is_done) return;
    }
    if (!LOAD(waited_ns)) STORE(waited_ns, now_ns);
    int saved = errno;
    request(AFTER_WAIT);
    errno = saved;
}

void collector_after_fault(void) {
    static int has_faulted;
    if (EXCHANGE(has_faulted, 1)) return;
    samples_finish();
    collect(1);
}

// Waits while the collecting thread serves a request. The caller cannot collect by itself, because
// it may be a signal handler, on a thread that holds one of CUPTI's locks or malloc's.
static void hand_over(enum request reason, uint64_t longest_ns) {
    if (!LOAD(is_attached) || getpid() != owner) return;
    int saved = errno;
    uint64_t asked_ns = monotonic_ns();
    request(reason);
    for (;;) {
        uint32_t seen = LOAD(servings);
        uint64_t passed_ns = monotonic_ns() - asked_ns;
        if (LOAD(has_finished) || LOAD(served_ns[reason]) >= asked_ns || passed_ns >= longest_ns)
            break;
        sleep_while(&servings, seen, longest_ns - passed_ns);
    }
    errno = saved;
}

void collector_before_message(void) {
    static uint64_t affordable_ns;
    if (!LOAD(waited_ns)) return;
    uint64_t now_ns = monotonic_ns();
    if (now_ns < LOAD(affordable_ns)) return;
    hand_over(BEFORE_MESSAGE, LONGEST_MESSAGE_NS);
    spend(&affordable_ns, MESSAGES_SAVING_NS, now_ns);
}

void collector_before_exit(void) { hand_over(BEFORE_EXIT, LONGEST_EXIT_NS); }
void collector_before_possible_exit(void) { hand_over(BEFORE_POSSIBLE_EXIT, LONGEST_EXIT_NS); }

#include "collector.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "commands.h"
#include "log/trace_log.h"
#include "samples.h"

#define INTERVAL_NS 100000000
// Collecting takes about 20 us, twice as long as a launch and a wait together. So waiting threads
// spend only one part in COST_RATIO of the time on it, and may save up their part for SAVING_NS.
#define COST_RATIO 400
#define SAVING_NS 1000000000ull
// Beyond that, the collecting thread does it, once the GPU has been given nothing for this long.
#define QUIET_NS 50000
#define LONGEST_EXIT_NS 1000000000

#define LOAD(variable) __atomic_load_n(&(variable), __ATOMIC_SEQ_CST)
#define STORE(variable, value) __atomic_store_n(&(variable), value, __ATOMIC_SEQ_CST)
#define EXCHANGE(variable, value) __atomic_exchange_n(&(variable), value, __ATOMIC_SEQ_CST)

// What the collecting thread is woken for.
enum request { AFTER_WAIT = 1, BEFORE_POSSIBLE_EXIT = 2, BEFORE_EXIT = 4 };

static pid_t owner;  // A forked child has neither CUDA nor the collecting thread.
static pthread_mutex_t collecting = PTHREAD_MUTEX_INITIALIZER;
static uint32_t requests;
static int has_uncollected, has_finished;
static uint64_t waited_ns;   // Of a wait that no command and no collection has followed, or 0.
static uint64_t emptied_ns;  // When the last forced collection began, once it has ended.

// The caller holds the lock.
static void flush(int is_forced) {
    if (has_finished) return;
    uint64_t began_ns = monotonic_ns();
    STORE(waited_ns, 0);
    if (!EXCHANGE(has_uncollected, 0))
        commands_flush(is_forced);
    else if (commands_flush(is_forced))
        trace_event((struct trace_event){.kind = EVENT_COLLECTED, .monotonic_ns = began_ns});
    else
        STORE(has_uncollected, 1);
    if (is_forced) STORE(emptied_ns, began_ns);
}

static void collect(int is_forced) {
    pthread_mutex_lock(&collecting);
    flush(is_forced);
    pthread_mutex_unlock(&collecting);
}

static void finish(void) {
    if (getpid() != owner) return;
    collect(0);  // Ending the samples can take longer than an exit waits.
    samples_finish();
    pthread_mutex_lock(&collecting);
    flush(1);
    STORE(has_finished, 1);
    pthread_mutex_unlock(&collecting);
}

static void sleep_ns(long duration_ns) {
    // The C library's sleeps are points at which a thread can be cancelled, and _exit is none.
    syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = duration_ns}, NULL);
}

static void request(enum request reason) {
    if (!__atomic_fetch_or(&requests, reason, __ATOMIC_SEQ_CST))
        syscall(SYS_futex, &requests, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

// Returns the requests, which are none if `due_ns` came first.
static uint32_t await_requests(uint64_t due_ns) {
    uint64_t now_ns = monotonic_ns();
    if (now_ns < due_ns)
        syscall(SYS_futex, &requests, FUTEX_WAIT_PRIVATE, 0,
                &(struct timespec){.tv_nsec = due_ns - now_ns}, NULL, 0);
    // While this request stands, further waits cost their threads no system call.
    if (LOAD(requests) == AFTER_WAIT) sleep_ns(QUIET_NS);
    return EXCHANGE(requests, 0);
}

// Collecting while the program launches would slow the launches, and get nothing.
static void collect_if_quiet(void) {
    uint64_t since_ns = LOAD(waited_ns);
    if (!since_ns) return;
    if (monotonic_ns() - since_ns >= QUIET_NS)
        collect(0);
    else
        __atomic_fetch_or(&requests, AFTER_WAIT, __ATOMIC_SEQ_CST);
}

static void *keep_collecting(void *unused) {
    pthread_setname_np(pthread_self(), "cardprof");
    for (uint64_t due_ns = monotonic_ns() + INTERVAL_NS; !LOAD(has_finished);) {
        uint32_t reasons = await_requests(due_ns);
        if (reasons & BEFORE_EXIT) {
            finish();
        } else if (reasons & BEFORE_POSSIBLE_EXIT) {
            samples_read();
            collect(1);
        } else if (monotonic_ns() >= due_ns) {
            collect(0);
            samples_read();
            due_ns = monotonic_ns() + INTERVAL_NS;
        } else {
            collect_if_quiet();
        }
    }
    return unused;
}

int collector_start(void) {
    owner = getpid();
    atexit(finish);
    pthread_t thread;
    sigset_t all, before;  // The program's signals are for its own threads.
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int has_started = !pthread_create(&thread, NULL, keep_collecting, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) pthread_detach(thread);
    return has_started;
}

void collector_after_command(void) {
    if (!LOAD(has_uncollected)) STORE(has_uncollected, 1);
    if (LOAD(waited_ns)) STORE(waited_ns, 0);
}

void collector_after_wait(uint64_t now_ns) {
    static uint64_t affordable_ns;  // From then on, a waiting thread may collect again.
    // A collection that is under way may have begun before these commands ended.
    if (!pthread_mutex_trylock(&collecting)) {
        int is_done = !LOAD(has_uncollected);
        if (!is_done && now_ns >= affordable_ns) {
            flush(0);
            if (affordable_ns + SAVING_NS < now_ns) affordable_ns = now_ns - SAVING_NS;
            affordable_ns += COST_RATIO * (monotonic_ns() - now_ns);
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

// The caller may have been interrupted while it held one of CUPTI's locks, or malloc's.
static void hand_over(enum request reason) {
    if (getpid() != owner) return;
    int saved = errno;
    uint64_t asked_ns = monotonic_ns();
    request(reason);
    while (!LOAD(has_finished) && (reason == BEFORE_EXIT || LOAD(emptied_ns) < asked_ns) &&
           monotonic_ns() - asked_ns < LONGEST_EXIT_NS)
        sleep_ns(QUIET_NS);
    errno = saved;
}

void collector_before_exit(void) { hand_over(BEFORE_EXIT); }
void collector_before_possible_exit(void) { hand_over(BEFORE_POSSIBLE_EXIT); }

// Holds the signal for as long as the program has no use for it, and keeps that out of its sight.
//
// The calls by which Python handles, blocks or awaits signals pass through here. The agent's timers
// are stopped before such a call takes effect, so the program never gets a signal of theirs.
#include <errno.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "redirect/redirect.h"
#include "shim.h"

#define LONGEST_WAIT_MS 2000  // The agent may have been killed, which stops its timers too.

static struct sigaction original;
static int is_taken, is_installed;
static pid_t owner;  // A child of vfork shares these variables, but has its own handlers.

int is_signal_taken(void) { return is_taken; }

static void remember_owner(void) { owner = getpid(); }

// Removes a timer's signal that waits for this thread because the thread has blocked it.
static void discard_pending(void) {
    sigset_t set;
    siginfo_t info;
    sigemptyset(&set);
    sigaddset(&set, SAMPLE_SIGNAL);
    if (syscall(SYS_rt_sigtimedwait, &set, &info, &(struct timespec){0}, 8) > 0 &&
        info.si_code != POLL_IN)
        syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), SAMPLE_SIGNAL, &info);
}

static void stop_timers(void) {
    if (getpid() != owner) return;
    int saved = errno;
    is_taken = 1;
    if (python_log) {
        __atomic_store_n(&python_log->is_taken, 1, __ATOMIC_SEQ_CST);
        for (int ms = 0; __atomic_load_n(&python_log->is_armed, __ATOMIC_SEQ_CST); ms++) {
            if (ms == LONGEST_WAIT_MS) python_log->is_armed = 0;
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        }
    }
    discard_pending();
    errno = saved;
}

static void stop_if_in(const sigset_t *set) {
    if (set && sigismember(set, SAMPLE_SIGNAL) == 1) stop_timers();
}

static int watched_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
    if (number != SAMPLE_SIGNAL || !is_installed) return sigaction(number, action, old);
    if (action) stop_timers();
    int result = sigaction(number, action, old);
    if (!result && old && old->sa_sigaction == take_sample) *old = original;
    return result;
}

// Libraries block every signal for a moment, as around a fork. Any other set is the program's wish.
static void stop_if_blocked(int how, const sigset_t *set) {
    if (how != SIG_UNBLOCK && set && !sigismember(set, SIGKILL)) stop_if_in(set);
}

static int watched_pthread_sigmask(int how, const sigset_t *set, sigset_t *old) {
    stop_if_blocked(how, set);
    return sigprocmask(how, set, old) ? errno : 0;  // In glibc these two are the same call.
}

static int watched_sigprocmask(int how, const sigset_t *set, sigset_t *old) {
    stop_if_blocked(how, set);
    return sigprocmask(how, set, old);
}

static int watched_sigpending(sigset_t *set) {
    int result = sigpending(set);
    if (result || !sigismember(set, SAMPLE_SIGNAL)) return result;
    stop_timers();
    return sigpending(set);
}

static int watched_sigwait(const sigset_t *set, int *number) {
    stop_if_in(set);
    return sigwait(set, number);
}

static int watched_sigwaitinfo(const sigset_t *set, siginfo_t *info) {
    stop_if_in(set);
    return sigwaitinfo(set, info);
}

static int watched_sigtimedwait(const sigset_t *set, siginfo_t *info,
                                const struct timespec *limit) {
    stop_if_in(set);
    return sigtimedwait(set, info, limit);
}

int claim_signal(void) {
    // Go insists on the alternate stack. Other signals wait, since their handlers may never return.
    struct sigaction action = {.sa_sigaction = take_sample,
                               .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    is_installed = !sigaction(SAMPLE_SIGNAL, NULL, &original) && original.sa_handler == SIG_DFL &&
                   !sigaction(SAMPLE_SIGNAL, &action, NULL);
    is_taken = !is_installed;
    if (is_taken) return 0;
    remember_owner();
    pthread_atfork(NULL, NULL, remember_owner);
    static const struct redirection watched[] = {
        {"sigaction", watched_sigaction},     {"pthread_sigmask", watched_pthread_sigmask},
        {"sigprocmask", watched_sigprocmask}, {"sigpending", watched_sigpending},
        {"sigwait", watched_sigwait},         {"sigwaitinfo", watched_sigwaitinfo},
        {"sigtimedwait", watched_sigtimedwait}, {NULL, NULL},
    };
    redirect(watched, NULL, NULL);
    return 1;
}

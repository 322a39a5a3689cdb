// Replacements for the C library's ways to exit, exec and send, which collect first. See exits.h.
#include "exits.h"

#include <alloca.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include "collector.h"
#include "library.h"
#include "redirect/redirect.h"

static void on_exit_now(int status) { collector_before_exit(), _exit(status); }
static void on_abort(void) { collector_before_exit(), abort(); }

static void before_signal(int signal) {
    if (signal == SIGKILL) collector_before_exit();
    if (signal == SIGTERM) collector_before_possible_exit();
}

static int on_raise(int signal) { return before_signal(signal), raise(signal); }

static int on_kill(pid_t pid, int signal) {
    if (pid == 0 || pid == getpid() || pid == -getpgrp()) before_signal(signal);
    return kill(pid, signal);
}

static int on_execve(const char *path, char *const words[], char *const environment[]) {
    return collector_before_possible_exit(), execve(path, words, environment);
}

static int on_execvpe(const char *name, char *const words[], char *const environment[]) {
    return collector_before_possible_exit(), execvpe(name, words, environment);
}

static int on_fexecve(int file, char *const words[], char *const environment[]) {
    return collector_before_possible_exit(), fexecve(file, words, environment);
}

static int on_execv(const char *path, char *const words[]) {
    return collector_before_possible_exit(), execv(path, words);
}

static int on_execvp(const char *name, char *const words[]) {
    return collector_before_possible_exit(), execvp(name, words);
}

enum listed_exec { EXECL, EXECLP, EXECLE };

// The C library runs these three without passing through its own table of imports.
static int exec_listed(enum listed_exec kind, const char *path, const char *first, va_list rest) {
    size_t count = 0;
    va_list counted;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, char *)) count++;
    va_end(counted);
    char **words = alloca((count + 1) * sizeof *words);
    words[0] = (char *)first;
    for (size_t i = 1; i <= count; i++) words[i] = va_arg(rest, char *);
    if (kind == EXECLE) return on_execve(path, words, va_arg(rest, char **));
    return kind == EXECLP ? on_execvp(path, words) : on_execv(path, words);
}

#define DEFINE_LISTED(name, kind)                               \
    static int name(const char *path, const char *first, ...) { \
        va_list rest;                                           \
        va_start(rest, first);                                  \
        int status = exec_listed(kind, path, first, rest);      \
        va_end(rest);                                           \
        return status;                                          \
    }
DEFINE_LISTED(on_execl, EXECL)
DEFINE_LISTED(on_execlp, EXECLP)
DEFINE_LISTED(on_execle, EXECLE)

static ssize_t on_write(int file, const void *data, size_t size) {
    return collector_before_message(), write(file, data, size);
}

static ssize_t on_writev(int file, const struct iovec *parts, int count) {
    return collector_before_message(), writev(file, parts, count);
}

static ssize_t on_send(int link, const void *data, size_t size, int flags) {
    return collector_before_message(), send(link, data, size, flags);
}

static ssize_t on_sendmsg(int link, const struct msghdr *message, int flags) {
    return collector_before_message(), sendmsg(link, message, flags);
}

void exits_watch(void) {
    static const struct redirection redirections[] = {
        {"_exit", on_exit_now},  {"_Exit", on_exit_now},  {"abort", on_abort},
        {"raise", on_raise},     {"kill", on_kill},       {"execve", on_execve},
        {"execvpe", on_execvpe}, {"fexecve", on_fexecve}, {"execv", on_execv},
        {"execvp", on_execvp},   {"execl", on_execl},     {"execlp", on_execlp},
        {"execle", on_execle},   {"write", on_write},     {"writev", on_writev},
        {"send", on_send},       {"sendmsg", on_sendmsg}, {0},
    };
    redirect(redirections, NULL, DRIVER_LIBRARIES);
    at_quick_exit(collector_before_exit);
}

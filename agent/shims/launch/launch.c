// Becomes the profiled program, once the agent has opened its events.
//
//   cardprof-launch -s SOCKET [OPTION]... -- COMMAND...
//
//   -f COUNT, -n NICENESS    the soft limit on open files, and the niceness
//   -u UID -g GID -G LIST    the user, with a comma-separated list of further groups
//   -d DIRECTORY             the working directory
//   -i MASK, -b MASK         the signals to ignore and to block; bit 0 is signal 1. Default: none
//   -c DIGITS                the standard streams to close
//   -l LIFELINE              a pipe from a service's agent. The program loses that agent's
//                            capabilities, and its group is killed when the pipe is closed
//
// Forking inside a gRPC process kills children at random, so the agent spawns this instead.
//
// On SOCKET the launcher sends a report, reads the program's environment (NUL-terminated entries,
// then one empty entry) and executes COMMAND. A second report says that this failed. The
// environment comes so late because LD_PRELOAD and its like must not act on privileged code.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum step { READY, USER, DIRECTORY, GUARD, EXEC };

static int agent;

static void report(enum step step, int error) {
    int32_t message[2] = {step, error};
    if (write(agent, message, sizeof message) != sizeof message || step != READY) _exit(125);
}

static int become(uid_t user, gid_t group, char *group_list) {
    static gid_t groups[NGROUPS_MAX];
    size_t count = 0;
    for (char *id = strtok(group_list, ","); id && count < NGROUPS_MAX; id = strtok(NULL, ","))
        groups[count++] = strtoul(id, NULL, 10);
    if (setgroups(count, groups) || setresgid(group, group, group) || setresuid(user, user, user))
        return -1;
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
}

// Empties all capability sets, and with them the ambient one, which survives a change of user.
static int drop_capabilities(void) {
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[2] = {0};
    return syscall(SYS_capset, &header, none);
}

// Leaves a process behind that kills the program's group when the agent ends, however it ends.
// It is no child of the program, which may wait for all of its own.
static int post_guard(int lifeline) {
    pid_t child = fork();
    if (child == 0) {
        pid_t guard = fork();
        if (guard) _exit(guard < 0);
        sigset_t all;
        sigfillset(&all);
        sigprocmask(SIG_SETMASK, &all, NULL);
        close(agent), close(0), close(1), close(2);
        if (read(lifeline, &guard, 1) <= 0) kill(0, SIGKILL);
        _exit(0);
    }
    int status = 1;
    if (child > 0) waitpid(child, &status, 0);
    close(lifeline);
    return status;
}

static char **receive_environment(void) {
    size_t size = 0, room = 0, count = 0;
    char *block = NULL;
    for (ssize_t got = 1; got > 0; size += got) {
        if (size == room && !(block = realloc(block, room = 2 * room + 65536))) _exit(125);
        if ((got = read(agent, block + size, room - size)) < 0) _exit(125);
    }
    // Anything but the whole block means that the agent gave up.
    if (!size || block[size - 1] || (size > 1 && block[size - 2])) _exit(125);
    char **entries = calloc(size + 1, sizeof *entries);
    if (!entries) _exit(125);
    for (char *entry = block; *entry; entry += strlen(entry) + 1) entries[count++] = entry;
    return entries;
}

// Ignores and blocks exactly these signals. It makes the system calls itself, because the C library
// refuses to touch the signals that it uses.
static void set_signals(uint64_t ignored, uint64_t blocked) {
    for (int number = 1; number <= 64; number++) {
        struct {
            void (*handler)(int);
            uint64_t rest[3];
        } action = {.handler = ignored >> (number - 1) & 1 ? SIG_IGN : SIG_DFL};
        syscall(SYS_rt_sigaction, number, &action, NULL, sizeof blocked);
    }
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &blocked, NULL, sizeof blocked);
}

static uint64_t number_in(const char *text) { return text ? strtoull(text, NULL, 10) : 0; }

int main(int argc, char **argv) {
    char *option[128] = {0};  // By letter.
    for (int letter; (letter = getopt(argc, argv, "+s:f:n:u:g:G:d:i:b:c:l:")) != -1;)
        option[letter] = optarg;
    if (!option['s'] || optind == argc) return 125;
    agent = number_in(option['s']);
    fcntl(agent, F_SETFD, FD_CLOEXEC);

    if (option['f']) {
        struct rlimit files;
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = number_in(option['f']);
        setrlimit(RLIMIT_NOFILE, &files);
    }
    if (option['n']) setpriority(PRIO_PROCESS, 0, atoi(option['n']));
    if (option['u'] && become(number_in(option['u']), number_in(option['g']), option['G']))
        report(USER, errno);
    if (option['l']) {
        if (getuid() && drop_capabilities()) report(USER, errno);
        if (post_guard(number_in(option['l']))) report(GUARD, EAGAIN);
    }
    if (option['d'] && chdir(option['d'])) report(DIRECTORY, errno);
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // After the change of user, which clears it.
    report(READY, 0);

    environ = receive_environment();
    for (char *digit = option['c']; digit && *digit; digit++) close(*digit - '0');
    set_signals(number_in(option['i']), number_in(option['b']));
    execvp(argv[optind], argv + optind);
    report(EXEC, errno);
}

// Two programs that talk through their standard input and output. "give" starts children that end
// at once, and writes their pids. "take" starts a busy child under each of those pids, which needs
// root, and its exit status is 0 if that worked for most.
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define ROUNDS 20

APART static void stranger(void) { SPIN(10); }

int main(int count, char **arguments) {
    int is_giver = count > 1 && !strcmp(arguments[1], "give"), reused = 0;
    for (int round = 0; round < ROUNDS; round++) {
        pid_t pid;
        if (is_giver) {
            if (!(pid = fork())) _exit(0);
            wait(NULL);
            if (write(1, &pid, sizeof pid) < 0 || read(0, &pid, sizeof pid) < 0) return 1;
            continue;
        }
        if (read(0, &pid, sizeof pid) != sizeof pid) return 1;
        struct clone_args wish = {.exit_signal = SIGCHLD, .set_tid = (unsigned long)&pid, .set_tid_size = 1};
        if (!syscall(SYS_clone3, &wish, sizeof wish)) stranger(), _exit(0);
        reused += wait(NULL) == pid;
        if (write(1, &pid, sizeof pid) < 0) return 1;
    }
    return !is_giver && reused < ROUNDS / 2;
}

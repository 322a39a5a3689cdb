// Leaves a descendant behind, in the way that its argument names. The descendant writes its pid to
// the file "pid", unless it is to be gone at once. The program waits for nobody.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void *sleep_long(void *unused) { return sleep(120), unused; }

int main(int argc, char **argv) {
    const char *way = argv[argc - 1];
    pid_t child = fork();
    if (child) {
        if (!strcmp(way, "signalled")) kill(child, SIGTERM);
        if (!strcmp(way, "zombie")) waitid(P_PID, child, NULL, WEXITED | WNOWAIT);
        return 0;
    }
    if (!strcmp(way, "zombie")) return 0;
    if (!strcmp(way, "signalled")) pause();
    if (strcmp(way, "group") && (setsid() < 0 || fork())) return 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) close(descriptor);
    FILE *file = fopen("pid", "w");
    fprintf(file, "%d", getpid());
    fclose(file);
    if (!strcmp(way, "exec")) execlp("sleep", "sleep", "120", NULL);
    if (!strcmp(way, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, sleep_long, NULL);
        pthread_exit(NULL);
    }
    sleep_long(NULL);
}

// Each generation forks the next and ends, so only a mapping of the first names the last one's code.
// Meanwhile a thread of each starts programs that end at once.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

APART static void in_thread(void) { SPIN(150); }
APART static void in_last(void) { SPIN(300); }

static void *work(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    in_thread();
    for (int i = 0; i < 10; i++)
        if (system("true")) exit(1);
    return unused;
}

int main(void) {
    int ends[2];
    char end;
    if (pipe(ends)) return 1;
    if (fork()) return close(ends[1]), read(ends[0], &end, 1);
    for (int generation = 0; generation < 5; generation++) {
        pthread_t thread;
        pthread_create(&thread, NULL, work, NULL);
        pthread_join(thread, NULL);
        if (fork()) return 0;
    }
    in_last();
}

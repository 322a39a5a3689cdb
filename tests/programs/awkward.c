// Two threads. The tests rename its functions to what a page, a spreadsheet or a folded stack
// would act on.
#include <pthread.h>

#include "spin.h"

APART void script(void) { SPIN(30); }
APART void formula(void) { SPIN(60); }
APART void separator(void) { SPIN(90); formula(); }

APART static void *other(void *unused) {
    pthread_setname_np(pthread_self(), "a \"b\"\n");
    script();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, other, NULL);
    separator();
    return pthread_join(thread, NULL);
}

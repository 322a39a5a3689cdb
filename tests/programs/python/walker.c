// Lets a Python program walk its own frames with the shims' walker. See walks.py.
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "frames.h"

static struct python_walker walker;
static struct python_details details[512];
struct python_frame frames[512];
unsigned damage_rate;  // If it is set, about one in so many reads gives a wrong byte.

static int read_memory(void *context, void *to, uint64_t address, size_t size) {
    struct iovec local = {to, size}, remote = {(void *)address, size};
    if (process_vm_readv(getpid(), &local, 1, &remote, 1, 0) != (ssize_t)size) return 0;
    if (damage_rate && size && rand() % damage_rate == 0) ((char *)to)[rand() % size] = rand();
    return 1;
}

int start(python_describer *describe, int is_direct) {
    struct python_interpreter interpreter;
    return python_find(&interpreter) &&
           python_open(&walker, &interpreter, is_direct ? NULL : read_memory, describe, NULL);
}

int walk(void) { return python_walk(&walker, python_this_thread(), frames, details, 512); }

uint64_t class_of(int frame) {
    return python_class_key(&walker, python_class_of_self(&walker, &details[frame]));
}

int walk_thread(unsigned tid) {
    struct python_thread threads[16];
    for (size_t count = python_threads(&walker, threads, 16); count--;)
        if (threads[count].tid == tid)
            return python_walk(&walker, threads[count].state, frames, NULL, 512);
    return -1;
}

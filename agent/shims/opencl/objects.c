// A table from the program's handles to what the shim knows about them.
//
// The lock is never held across a call into the runtime, which may hold a lock of its own while it
// runs a callback that calls the shim.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "shim.h"

#define LINE_PAIR_BYTES 128  // Processors fetch cache lines in pairs.

struct entry {
    struct entry *next;
    word handle;
    enum object_kind kind;
    struct note note;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *few_buckets[256], **buckets = few_buckets;
static size_t bucket_count = 256, count;

void *allocate_apart(size_t size) {
    size = (size + LINE_PAIR_BYTES - 1) & -LINE_PAIR_BYTES;
    void *memory = aligned_alloc(LINE_PAIR_BYTES, size);
    return memory ? memset(memory, 0, size) : NULL;
}

void objects_lock(void) { pthread_mutex_lock(&lock); }
void objects_unlock(void) { pthread_mutex_unlock(&lock); }

static size_t hash(word handle) { return handle * 0x9e3779b97f4a7c15ull >> 32; }

static struct entry **link_to(enum object_kind kind, word handle) {
    struct entry **link = &buckets[hash(handle) & (bucket_count - 1)];
    while (*link && ((*link)->handle != handle || (*link)->kind != kind)) link = &(*link)->next;
    return link;
}

SELDOM static void grow(void) {
    size_t larger = 4 * bucket_count;
    struct entry **moved = calloc(larger, sizeof *moved);
    if (!moved) return;
    for (size_t i = 0; i < bucket_count; i++)
        for (struct entry *entry; (entry = buckets[i]);) {
            struct entry **bucket = &moved[hash(entry->handle) & (larger - 1)];
            buckets[i] = entry->next, entry->next = *bucket, *bucket = entry;
        }
    if (buckets != few_buckets) free(buckets);
    buckets = moved, bucket_count = larger;
}

struct note *object_find(enum object_kind kind, word handle) {
    struct entry *entry = *link_to(kind, handle);
    return entry ? &entry->note : NULL;
}

void object_put(enum object_kind kind, word handle, struct note note) {
    if (count > bucket_count) grow();
    struct entry **link = link_to(kind, handle);
    int is_read_often = kind == OBJECT_QUEUE || kind == OBJECT_KERNEL;
    if (*link)
        (*link)->note = note;
    else if ((*link = (is_read_often ? allocate_apart : malloc)(sizeof **link)))
        **link = (struct entry){NULL, handle, kind, note}, count++;
}

void object_remove(enum object_kind kind, word handle) {
    struct entry **link = link_to(kind, handle), *entry = *link;
    if (entry) *link = entry->next, count--;
    free(entry);
}

__attribute__((constructor(103))) static void start(void) {
    pthread_atfork(objects_lock, objects_unlock, objects_unlock);
}

// The reader of waits. The input stands in for the context switches, the files of /proc and the
// process's memory. What comes out must be whole records.
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "input.h"

enum { MEMORY = 0x10000, MEMORY_BYTES = 4096, MOST_READS = 3000, RING_BYTES = 512, TID = 7 };

static uint64_t memory[MEMORY_BYTES / 8];
static int reads;

// Words are mostly small, or point into the memory.
static uint64_t any_word(void) {
    uint64_t kind = below(6);
    if (kind < 3) return MEMORY + 16 * below(256);
    return kind == 3 ? below(256) : kind == 4 ? TID : take_number(8);
}

static ssize_t any_bytes(void *to, size_t room) {
    size_t size = below(room + 1);
    take(to, size);
    return size;
}

static ssize_t read_call(char *to, size_t room) {
    static const int calls[] = {-1, SYS_futex, SYS_wait4, SYS_read, SYS_ppoll, 7 /* poll */};
    if (!below(8)) return any_bytes(to, room);
    int size = sprintf(to, "%d", calls[below(6)]);
    for (int i = 0; i < 8; i++) size += sprintf(to + size, " %#lx", any_word());
    return size;
}

static ssize_t read_words(const struct iovec *local, const struct iovec *remote) {
    uint64_t at = (uintptr_t)remote->iov_base - MEMORY;
    if (at >= MEMORY_BYTES || ++reads > MOST_READS) return errno = at % 2 ? EPERM : EFAULT, -1;
    size_t size = local->iov_len < MEMORY_BYTES - at ? local->iov_len : MEMORY_BYTES - at;
    memcpy(local->iov_base, (char *)memory + at, size);
    return size;
}

static FILE *open_status(void) {
    static char text[600];
    size_t start = below(2) ? sprintf(text, "NSpid:\t") : 0;
    size_t size = start + any_bytes(text + start, sizeof text - start);
    return size ? fmemopen(text, size, "r") : NULL;
}

#define open(...) 3
#define close(file) (void)0
#define read(file, to, room) read_call(to, room)
#define readlink(path, to, room) any_bytes(to, room)
#define getxattr(path, name, to, room) any_bytes(to, room)
#include "waits/memory.h"
#define read_memory(tid, address, to, size) \
    read_words(&(struct iovec){to, size}, &(struct iovec){(void *)(uintptr_t)(address), size})
#include "waits/blocked.c"
#undef read
#define fopen(...) open_status()
#include "python/codes.c"
#include "python/frames.c"
#include "python/lines.c"
#include "python/objects.c"
#define describe add_description  // The walker has a function of that name too.
#include "waits/due.c"
#include "waits/interpreters.c"
#include "waits/reading.c"

int64_t clock_shift_ns;
int python_is_abandoned(void) { return 0; }

// samples.c fuzzes the real one. This writes as much as that ever may.
size_t cardprof_keep_stack(struct filter *filter, uint32_t pid, uint64_t register_mask,
                           const uint64_t *registers, const uint8_t *stack, size_t size,
                           uint8_t *out) {
    memset(out, 0, LARGEST_SPARSE_STACK);
    return LARGEST_SPARSE_STACK;
}

// Fills the memory, and puts at its start what the walker takes for CPython's type of code objects.
static void make_memory(void) {
    size_t period = 1 + below(64);
    for (size_t i = 0; i < MEMORY_BYTES / 8; i++)
        memory[i] = i < period ? any_word() : memory[i - period];
    memory[OBJECT_TYPE / 8] = MEMORY, memory[TYPE_NAME / 8] = MEMORY + 32;
    memcpy(memory + 4, "code", 5);
}

static void add_switches(struct due *due) {
    static uint64_t area[(4096 + RING_BYTES) / 8];
    struct perf_event_mmap_page *page = (void *)area;
    *page = (struct perf_event_mmap_page){.data_offset = 4096, .data_size = RING_BYTES};
    for (uint64_t count = below(8), *at = area + 512; count--; at += 3, page->data_head += 24) {
        struct perf_event_header header = {PERF_RECORD_SWITCH, PERF_RECORD_MISC_SWITCH_OUT, 24};
        if (!below(8)) take(&header, sizeof header);
        memcpy(at, &header, sizeof header);
        at[1] = any_word() << 32, at[2] = below(2) ? now_ns() - below(1 << 30) : take_number(8);
    }
    struct ring ring = ring_at(page);
    due->rings = &ring, due->ring_count = 1;
    update_due(due);
}

static void try_input(void) {
    static struct reading reading;
    struct interpreter *process = calloc(1, sizeof *process);
    process->symbols = (struct python_interpreter){9 + below(6), MEMORY + 64, MEMORY, {0, 0}, 1024};
    process->has_own_tids = below(2), process->is_read_running = below(2);
    reading.python.first = process, reading.python.described_bytes = reads = 0;
    make_memory();
    struct due due = {0};
    add_due(&due, (struct due_thread){now_ns(), 0, TID, below(STATE_DONE)});
    add_switches(&due);
    for (size_t i = 0; i < due.count; i++) {
        read_thread(&reading, &due.threads[i], below(8) ? process : NULL);
        const struct perf_event_header *header = (void *)reading.record;
        assert(!reading.record_bytes || (reading.record_bytes == header->size && !(header->size % 8)));
        assert(!reading.record_bytes || reading.record_bytes > sizeof(struct read_record));
    }
    forget_interpreter(&reading.python, 0);
    free(due.threads);
}

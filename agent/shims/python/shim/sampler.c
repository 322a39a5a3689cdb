// The signal handler, which logs the interrupted thread's registers, stack and Python frames.
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include "log/shared_file.h"
#include "pages.h"
#include "shim.h"

#define SHORTEST_TURN_NS 20000
#define DEEPEST_CHECKED_STACK (1 << 20)
#define LARGEST_SAMPLE                                                                      \
    (sizeof(struct python_record) + sizeof(struct python_sample) + 32 * PYTHON_MAX_FRAMES + \
     PYTHON_STACK_BYTES)

extern void *__libc_stack_end;

// What a handler needs to write to one of the log's lanes.
struct lane {
    char is_busy, is_open;
    unsigned number, session;
    struct pages pages;
    struct python_frame frames[PYTHON_MAX_FRAMES];
    struct python_details details[PYTHON_MAX_FRAMES];
    struct python_walker walker;
};

static struct lane *lanes;
static uint64_t answered_ns[1024];  // When each timer's last answer ended, by its descriptor.

static int read_checked(void *lane, void *to, uint64_t address, size_t size) {
    return read_pages(&((struct lane *)lane)->pages, to, address, size);
}

static uint64_t room_in(unsigned number) {
    const struct python_cursor *cursor = &python_log->cursors[number];
    uint64_t used = cursor->written - __atomic_load_n(&cursor->consumed, __ATOMIC_ACQUIRE);
    return used < PYTHON_LANE_BYTES ? PYTHON_LANE_BYTES - used : 0;
}

static void publish(struct lane *lane, struct python_record *record, uint32_t kind, size_t size) {
    uint64_t *written = &python_log->cursors[lane->number].written;
    *record = (struct python_record){kind, size};
    __atomic_store_n(written, *written + sizeof *record + (size + 7) / 8 * 8, __ATOMIC_RELEASE);
}

// Returns where a record of at most `size` bytes can be written, or NULL.
static struct python_record *reserve(struct lane *lane, size_t size) {
    uint8_t *ring = python_log->lanes[lane->number];
    size_t at = python_log->cursors[lane->number].written % PYTHON_LANE_BYTES / 8 * 8;
    size_t left = PYTHON_LANE_BYTES - at;
    if (room_in(lane->number) < size + (left < size ? left : 0)) return NULL;
    if (left >= size) return (struct python_record *)(ring + at);
    publish(lane, (struct python_record *)(ring + at), PYTHON_PADDING,
            left - sizeof(struct python_record));
    return (struct python_record *)ring;
}

static int log_description(void *lane, const void *description, size_t size) {
    struct python_record *record = reserve(lane, sizeof *record + size + 7);
    if (!record) return 0;
    memcpy(record + 1, description, size);
    publish(lane, record, PYTHON_DESCRIPTION, size);
    return 1;
}

static int open_walker(struct lane *lane) {
    lane->number = lane - lanes;
    renew_checks(&lane->pages);
    return lane->is_open =
               python_open(&lane->walker, &this_interpreter, read_checked, log_description, lane);
}

int prepare_sampler(void) {
    size_t size = PYTHON_LANES * sizeof *lanes;
    if (lanes) munmap(lanes, size);
    lanes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (lanes == MAP_FAILED) lanes = NULL;
    if (lanes) madvise(lanes, size, MADV_NOHUGEPAGE);
    return lanes && open_walker(lanes);
}

static struct lane *take_lane(void) {
    for (unsigned number = 0; number < PYTHON_LANES; number++)
        if (room_in(number) > 2 * LARGEST_SAMPLE &&
            !__atomic_test_and_set(&lanes[number].is_busy, __ATOMIC_ACQUIRE))
            return &lanes[number];
    return NULL;
}

static void copy_registers(uint64_t *to, const mcontext_t *from) {
#ifdef __aarch64__
    memcpy(to, from->regs, sizeof from->regs);
    to[PYTHON_SP] = from->sp, to[PYTHON_PC] = from->pc;
#else
    static const uint8_t order[PYTHON_REGISTERS] = {
        REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI, REG_RBP, REG_RSP, REG_RIP,
        REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    for (int i = 0; i < PYTHON_REGISTERS; i++) to[i] = from->gregs[order[i]];
#endif
}

// Copies the stack from `start` upwards, and returns how many bytes that was.
static size_t copy_stack(struct lane *lane, void *to, uint64_t start) {
    // glibc keeps a thread's own structure just above its stack.
    uint64_t thread = (uintptr_t)pthread_self();
    uint64_t end = start < thread ? thread : (uintptr_t)__libc_stack_end + 64;
    if (end - start <= PYTHON_STACK_BYTES && read_checked(lane, to, start, end - start))
        return end - start;
    // This may be a coroutine's stack, beside memory that another thread can free at any moment.
    if (is_sandboxed()) {
        // A guard page lies between a thread's own stack and any other.
        int is_own = end - start <= DEEPEST_CHECKED_STACK && are_pages_readable(start, end - start);
        size_t size = is_own ? PYTHON_STACK_BYTES : PAGE_BYTES - start % PAGE_BYTES;
        return read_checked(lane, to, start, size) ? size : 0;
    }
    struct iovec local = {to, PYTHON_STACK_BYTES}, remote = {(void *)start, PYTHON_STACK_BYTES};
    ssize_t size = process_vm_readv(getpid(), &local, 1, &remote, 1, 0);
    return size > 0 ? size : 0;
}

static void log_sample(struct lane *lane, int timer, const ucontext_t *context) {
    uint64_t time_ns = monotonic_ns();
    // If answering takes longer than the timer's period, the program must still get its turn.
    uint64_t *last_ns = &answered_ns[(unsigned)timer % (sizeof answered_ns / sizeof *answered_ns)];
    if (time_ns - *last_ns < SHORTEST_TURN_NS) return;
    if (lane->session != python_log->session) lane->session = python_log->session, lane->is_open = 0;
    if (!lane->is_open && !open_walker(lane)) return;
    renew_checks(&lane->pages);
    size_t count = python_walk(&lane->walker, python_this_thread(), lane->frames, lane->details,
                               PYTHON_MAX_FRAMES);
    struct python_record *record = reserve(lane, LARGEST_SAMPLE);
    if (!record) return;
    struct python_sample *sample = (struct python_sample *)(record + 1);
    sample->time_ns = time_ns, sample->timer = timer, sample->cpu = sched_getcpu();
    sample->frame_count = count, sample->innermost_frame = count ? lane->details[0].frame : 0;
    copy_registers(sample->registers, &context->uc_mcontext);
    uint64_t *at = mempcpy(sample + 1, lane->frames, count * sizeof *lane->frames);
    for (size_t i = 0; i < count; i++) *at++ = lane->details[i].instruction;
    size_t size = sample->stack_size = copy_stack(lane, at, sample->registers[PYTHON_SP]) / 8 * 8;
    if (size) publish(lane, record, PYTHON_SAMPLE, (uint8_t *)at + size - (uint8_t *)sample);
    *last_ns = monotonic_ns();
}

void take_sample(int signal, siginfo_t *info, void *context) {
    (void)signal;
    struct lane *lane = info->si_code == POLL_IN && python_log ? take_lane() : NULL;
    if (!lane) return;
    int saved = errno;
    log_sample(lane, info->si_fd, context);
    errno = saved;
    __atomic_clear(&lane->is_busy, __ATOMIC_RELEASE);
}

// Decides for each filtered sample whether it stays, and with which Python frames.
#include "exchange.h"

#define MOST_OWED 8
#define MOST_UNANSWERED 32

// Returns whether the sample is of the event that answers stand for.
static int is_exchanged(const struct exchange *exchange, const uint64_t *sample) {
    for (uint32_t i = 0; i < exchange->id_count; i++)
        if (exchange->ids[i] == sample[1]) return 1;
    return exchange->takes_answers && !exchange->id_count;
}

// Keeps an answer if a sample of Linux's has made room for it, and gives it that sample's weight.
static uint64_t *amend_answer(struct exchange *exchange, struct words record, uint64_t *start,
                              uint64_t *end) {
    struct sample_layout layout = exchange->layout;
    struct python_timer *timer = timer_of(exchange, start[layout.task] >> 32);
    if (!timer) return start;
    if (timer->waiting) timer->waiting--;
    // A thread ends with half a sample owed on average. So every other one is paid in advance.
    if (!timer->head[0] || timer->owed + (int)(timer->tid % 2) <= 0) return start;
    timer->owed--;
    uint64_t cpu = start[layout.chain - 1];
    for (uint32_t i = 1; i < layout.chain; i++)
        if (i < layout.task - 1 || i > layout.task + 1) start[i] = timer->head[i];
    start[exchange->cpu_field] = cpu;

    uint64_t size = length_of(record);
    uint64_t words =
        (word(record, size - 1) * sizeof(struct python_frame) + sizeof(struct python_trailer)) / 8;
    for (uint64_t i = size - words; i < size; i++) *end++ = word(record, i);
    return end;
}

// Returns whether an answer will take the place of this sample of the thread in user mode.
static int is_replaced(struct python_timer *timer) {
    // A thread that has blocked the signal, or a library that has taken it, gets no more of them.
    if (++timer->unanswered > MOST_UNANSWERED + timer->waiting) pause_timer(timer, 1);
    int credit = timer->is_paused                 ? 0
                 : timer->answers < 2 * MOST_OWED ? (timer->answers + 1) / 2
                                                  : MOST_OWED;
    return timer->owed < (int)timer->waiting + credit;
}

static struct thread_copy copy_in(struct words record, struct sample_layout layout) {
    uint64_t fields = layout.chain + 1 + word(record, layout.chain);
    if (fields >= header_of(record).size / 8u || word(record, fields) != PERF_SAMPLE_REGS_ABI_64)
        return (struct thread_copy){0};
    struct words registers = skipping(record, fields + 1),
                 stack = skipping(registers, PYTHON_REGISTERS + 1);
    uint64_t room = word(registers, PYTHON_REGISTERS) / 8;
    return (struct thread_copy){registers, stack, room ? word(stack, room) / 8 : 0};
}

static uint64_t *amend_sample_of_linux(struct exchange *exchange, struct words record,
                                       uint64_t *start, uint64_t *end) {
    struct sample_layout layout = exchange->layout;
    struct python_timer *timer = timer_of(exchange, start[layout.task] >> 32);
    struct python_process *process =
        timer ? timer->process : python_process_of(exchange, start[layout.task]);
    uint64_t time_ns = start[layout.task + 1];
    if (!process || process->pid != (uint32_t)start[layout.task]) return end;

    uint64_t gap = PYTHON_OTHER_EVENT;
    if ((header_of(record).misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_USER) {
        gap = PYTHON_IN_LINUX;
    } else if (is_exchanged(exchange, start)) {
        gap = PYTHON_NO_SIGNAL;
        // A filter that lags meets samples from before the timer. Those do not count as unanswered.
        if (timer && time_ns >= timer->started_ns && is_replaced(timer)) {
            memcpy(timer->head, start, 8 * layout.chain);
            timer->owed++;
            return start;
        }
    }
    if (process->is_stopped) gap = PYTHON_SIGNAL_TAKEN;
    struct python_frame *frames = (struct python_frame *)end;
    struct thread_copy copy = copy_in(record, layout);
    struct python_trailer trailer = {process->evaluator, 0};
    if (timer && copy.stack_words && !process->is_stopped)
        trailer.count = frames_of_call(&timer->calls, &copy, time_ns, gap, frames);
    if (!trailer.count) frames[trailer.count++] = (struct python_frame){.key = gap};
    return mempcpy(frames + trailer.count, &trailer, sizeof trailer);
}

uint64_t *amend_sample(void *feed, struct words record, uint64_t *start, uint64_t *end) {
    struct exchange *exchange = ((struct feed *)feed)->exchange;
    struct perf_event_header header;
    memcpy(&header, start, sizeof header);
    size_t most_added =
        (PYTHON_MAX_FRAMES + 1) * sizeof(struct python_frame) + sizeof(struct python_trailer);
    int is_answer = header_of(record).misc & LONG_RECORD;
    if (header.size + most_added > UINT16_MAX) return is_answer ? start : end;
    pthread_mutex_lock(&exchange->lock);
    uint64_t *new_end = is_answer ? amend_answer(exchange, record, start, end)
                                  : amend_sample_of_linux(exchange, record, start, end);
    pthread_mutex_unlock(&exchange->lock);
    if (new_end > end) {
        header.misc |= PYTHON_TRAILER, header.size = 8 * (new_end - start);
        memcpy(start, &header, sizeof header);
    }
    return new_end;
}

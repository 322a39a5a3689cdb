// Reads the memory of a perf ring, in which records wrap around the end.
#pragma once
#include <linux/perf_event.h>
#include <stdint.h>
#include <string.h>

struct ring {
    struct perf_event_mmap_page *page;
    const uint64_t *words;
    uint64_t size;      // In bytes, and a power of two.
    uint64_t position;  // How many bytes this reader has read since the ring was made.
    uint64_t seen_tail;  // For a reader that does not move the tail: where it last saw it.
};

static inline struct ring ring_at(void *page) {
    struct perf_event_mmap_page *control = page;
    const void *words = (const char *)page + control->data_offset;
    return (struct ring){control, words, control->data_size, 0, 0};
}

static inline uint64_t head_of(const struct ring *ring) {
    return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE);
}

// Words in a ring, or in plain memory if all bits of `wrap` are set.
struct words {
    const uint64_t *base;
    uint64_t first, wrap;
};

static inline uint64_t word(struct words words, uint64_t index) {
    return words.base[(words.first + index) & words.wrap];
}

static inline struct words skipping(struct words words, uint64_t count) {
    words.first += count;
    return words;
}

// Returns the words of the next record, starting with its header.
static inline struct words next_record(const struct ring *ring) {
    return (struct words){ring->words, ring->position / 8, ring->size / 8 - 1};
}

static inline struct perf_event_header header_of(struct words record) {
    struct perf_event_header header;
    uint64_t first = word(record, 0);
    memcpy(&header, &first, sizeof header);
    return header;
}

// In the `misc` of a sample that the agent itself puts in a ring: its size counts words and not
// bytes, so that its stack can be larger than Linux's 64 KB. Linux does not use this bit, and
// READ_SAMPLE, SPARSE_SAMPLE and PYTHON_TRAILER have the next three.
#define LONG_RECORD (1u << 8)

// Returns the length of a record, in words.
static inline uint64_t length_of(struct words record) {
    struct perf_event_header header = header_of(record);
    return header.misc & LONG_RECORD ? header.size : header.size / 8;
}

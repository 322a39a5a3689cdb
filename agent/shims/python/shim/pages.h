// Lets the signal handler read memory through pointers that may be stale.
//
// Linux is asked about each page anew in every sample. The pages that recent samples needed are
// asked about in a single call, because a call for each would cost ten times as much.
#pragma once
#include <stdint.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "log/own_memory.h"

#define PAGE_SLOTS 2048
#define RECENT_SAMPLES 8
#define FEWEST_IN_BATCH 24
#define MOST_IN_BATCH 1024  // Linux's limit.

// It starts zeroed, and serves one handler at a time.
struct pages {
    uint64_t sample;  // The number of the present one.
    struct page {
        uint64_t number, checked, needed;  // The last two are numbers of samples.
        int is_recent;
    } slots[PAGE_SLOTS];
    size_t recent_count;
    struct page *recent[MOST_IN_BATCH];
    struct iovec batch[MOST_IN_BATCH];
    uint8_t first_bytes[MOST_IN_BATCH];
};

// Starts a sample: forgets every check, and checks the recent pages again.
static inline void renew_checks(struct pages *pages) {
    size_t count = 0;
    pages->sample++;
    for (size_t i = 0; i < pages->recent_count; i++) {
        struct page *page = pages->recent[i];
        page->is_recent = page->needed + RECENT_SAMPLES >= pages->sample;
        if (!page->is_recent) continue;
        pages->batch[count] = (struct iovec){(void *)(page->number * PAGE_BYTES), 1};
        pages->recent[count++] = page;
    }
    pages->recent_count = count;
    if (count < FEWEST_IN_BATCH || is_sandboxed()) return;
    // Linux copies one byte of each page, up to the first that it cannot read.
    struct iovec to = {pages->first_bytes, count};
    ssize_t readable = process_vm_writev(getpid(), pages->batch, count, &to, 1, 0);
    for (ssize_t i = 0; i < readable; i++) pages->recent[i]->checked = pages->sample;
    if (readable < (ssize_t)count) pages->recent[readable > 0 ? readable : 0]->needed = 0;
}

static inline int is_readable(struct pages *pages, uint64_t number) {
    struct page *page = &pages->slots[number % PAGE_SLOTS];
    if (!number) return 0;
    if (page->number != number || page->checked != pages->sample) {
        if (!is_page_readable(number)) return 0;
        page->number = number, page->checked = pages->sample;
    }
    page->needed = pages->sample;
    if (!page->is_recent && pages->recent_count < MOST_IN_BATCH)
        page->is_recent = 1, pages->recent[pages->recent_count++] = page;
    return 1;
}

// Copies memory, and returns whether all of it could be read.
static inline int read_pages(struct pages *pages, void *to, uint64_t address, size_t size) {
    if (address + size < address) return 0;
    for (uint64_t number = address / PAGE_BYTES; number * PAGE_BYTES < address + size; number++)
        if (!is_readable(pages, number)) return 0;
    memcpy(to, (const void *)(uintptr_t)address, size);
    return 1;
}

#include "low_code.h"

#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MARGIN 16  // How far `is_return_site` looks, both ways.
#define MOST_SEGMENTS 32

// Code returns to just after a call, to a signal's trampoline, and into Go's runtime.goexit.
#if defined(__aarch64__)
static int is_return_site(const uint8_t *at, uint64_t address) {
    uint32_t before, here;
    memcpy(&before, at - 4, 4), memcpy(&here, at, 4);
    int follows_call = before >> 26 == 0x25 || (before & 0xFEFFF000) == 0xD63F0000;
    return address % 4 == 0 &&
           (follows_call || here == 0xD2801168 || (before == 0xAA0003E0 && here >> 26 == 0x25));
}
#else
// Returns the size of the indirect call that starts here, or 0.
static int indirect_call_size(const uint8_t *at) {
    if (at[0] != 0xFF || (at[1] >> 3 & 7) != 2) return 0;
    int mode = at[1] >> 6, has_index = (at[1] & 7) == 4, base = at[1 + has_index] & 7;
    if (mode == 3) return 2;
    return 2 + has_index + (mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
}

static int is_return_site(const uint8_t *at, uint64_t address) {
    (void)address;
    for (int size = 2; size <= 7; size++)
        if (indirect_call_size(at - size) == size) return 1;
    return at[-5] == 0xE8 || !memcmp(at, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05", 9) ||
           (at[-1] == 0x90 && at[0] == 0xE8);
}
#endif

// Reads a page of the program's code with its margins. Returns whether the file has that page.
static int read_page(int file, uint64_t start, uint8_t *code) {
    Elf64_Ehdr header;
    Elf64_Phdr segments[MOST_SEGMENTS];
    if (pread(file, &header, sizeof header, 0) != sizeof header || header.e_type != ET_EXEC ||
        header.e_ident[EI_CLASS] != ELFCLASS64)
        return 0;
    ssize_t count = pread(file, segments, sizeof segments, header.e_phoff) / (ssize_t)sizeof *segments;
    if (count > header.e_phnum) count = header.e_phnum;
    for (Elf64_Phdr *s = segments; s < segments + count; s++) {
        if (s->p_type != PT_LOAD || !(s->p_flags & PF_X) || start + LOW_PAGE_BYTES <= s->p_vaddr ||
            start >= s->p_vaddr + s->p_filesz)
            continue;
        uint64_t offset = s->p_offset + (start - s->p_vaddr), before = offset ? MARGIN : 0;
        return pread(file, code + MARGIN - before, before + LOW_PAGE_BYTES + MARGIN, offset - before) > 0;
    }
    return 0;
}

static void fill(struct low_page *page, uint32_t pid) {
    char path[32];
    uint8_t code[MARGIN + LOW_PAGE_BYTES + MARGIN] = {0};
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/exe", pid);
    int file = open(path, O_RDONLY | O_CLOEXEC), is_read = file >= 0 && read_page(file, page->start, code);
    if (file >= 0) close(file);
    memset(page->can_return_to, is_read ? 0 : 0xFF, sizeof page->can_return_to);
    for (unsigned at = 0; is_read && at < LOW_PAGE_BYTES; at++)
        page->can_return_to[at / 8] |= is_return_site(code + MARGIN + at, at) << at % 8;
}

int can_return_to(struct low_pages *pages, uint32_t pid, uint64_t image, uint64_t address) {
    uint64_t inside = address % LOW_PAGE_BYTES, start = address - inside;
    struct low_page *page = &pages->at[(start / LOW_PAGE_BYTES + 1021 * image) % REMEMBERED_LOW_PAGES];
    if (page->image != image || page->start != start) {
        page->image = image, page->start = start;
        fill(page, pid);
    }
    return page->can_return_to[inside / 8] >> inside % 8 & 1;
}

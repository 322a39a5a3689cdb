// Has the shims' reader look up addresses in damaged copies of this program's own unwind tables.
// Prints how many rules the undamaged tables gave. A sanitizer sees any read outside the copy.
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stack/eh_frame.h"

static int fuzz(struct dl_phdr_info *file, size_t unused, void *data) {
    (void)unused, (void)data;
    const ElfW(Phdr) *first = file->dlpi_phdr, *end = first + file->dlpi_phnum, *index, *part;
    for (index = first; index->p_type != PT_GNU_EH_FRAME;) index++;
    for (part = first; part < end; part++)
        if (part->p_type == PT_LOAD && index->p_vaddr - part->p_vaddr < part->p_memsz) break;
    const volatile uint8_t *tables = (const uint8_t *)file->dlpi_addr + index->p_vaddr;
    size_t whole = part->p_vaddr + part->p_memsz - index->p_vaddr, found = 0;
    for (int round = 0; round < 3000; round++) {
        size_t size = round % 4 == 3 ? 1 + rand() % whole : whole;
        uint8_t *copy = malloc(size);
        for (size_t i = 0; i < size; i++) copy[i] = tables[i];
        for (int left = round ? 1 + rand() % 30 : 0; left--;) copy[rand() % size] = rand();
        // Addresses in the tables are relative to their own place.
        uintptr_t code = (uintptr_t)eh_frame_rule + (uintptr_t)copy - (uintptr_t)tables;
        for (int offset = -8000; offset < 1000; offset += 100) {
            struct rule rule = {0};
            eh_frame_rule(copy, copy, size, code + offset, &rule);
            if (!round && rule.kind == RULE_TABLE) found++;
        }
        free(copy);
    }
    printf("%zu\n", found);
    return 1;
}

int main(void) { dl_iterate_phdr(fuzz, NULL); }

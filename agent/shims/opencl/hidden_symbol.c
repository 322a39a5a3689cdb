// Finds a variable that dlsym cannot find, because it is only in its library's .symtab.
#include "hidden_symbol.h"

#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#define MAX_NAME_BYTES 64
#define SYMBOLS_A_READ 256  // They are on the stack of one of the program's threads.

struct search {
    const char *library, *name;
    size_t size;
    void *address;
};

static int read_at(int file, void *to, size_t size, uint64_t offset) {
    return pread(file, to, size, offset) == (ssize_t)size;
}

static int read_section(int file, const Elf64_Ehdr *header, size_t number, Elf64_Shdr *section) {
    return read_at(file, section, sizeof *section, header->e_shoff + number * sizeof *section);
}

static int is_wanted(int file, const Elf64_Shdr *names, const Elf64_Sym *symbol,
                     const struct search *search) {
    char name[MAX_NAME_BYTES];
    size_t name_size = strlen(search->name) + 1;
    if (ELF64_ST_TYPE(symbol->st_info) != STT_OBJECT || symbol->st_size != search->size) return 0;
    return name_size <= sizeof name &&
           read_at(file, name, name_size, names->sh_offset + symbol->st_name) &&
           !memcmp(name, search->name, name_size);
}

// Returns the address that the file gives the variable, or 0.
static uint64_t address_in_file(int file, const struct search *search) {
    Elf64_Ehdr header;
    Elf64_Shdr table = {0}, names;
    if (!read_at(file, &header, sizeof header, 0)) return 0;
    for (size_t i = 0; i < header.e_shnum && table.sh_type != SHT_SYMTAB; i++)
        if (!read_section(file, &header, i, &table)) return 0;
    if (table.sh_type != SHT_SYMTAB || !read_section(file, &header, table.sh_link, &names))
        return 0;
    Elf64_Sym symbols[SYMBOLS_A_READ];
    for (uint64_t at = 0; at < table.sh_size; at += sizeof symbols) {
        size_t size = table.sh_size - at < sizeof symbols ? table.sh_size - at : sizeof symbols;
        if (!read_at(file, symbols, size, table.sh_offset + at)) return 0;
        for (size_t i = 0; i < size / sizeof *symbols; i++)
            if (is_wanted(file, &names, &symbols[i], search)) return symbols[i].st_value;
    }
    return 0;
}

// The file may have been replaced since it was loaded, so its address may lead anywhere.
static int is_in_data(const struct dl_phdr_info *library, uint64_t address, size_t size) {
    for (size_t i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_W && segment->p_memsz >= size &&
            address - segment->p_vaddr <= segment->p_memsz - size)
            return 1;
    }
    return 0;
}

static int look_in(struct dl_phdr_info *library, size_t info_size, void *context) {
    (void)info_size;
    struct search *search = context;
    if (strncmp(basename(library->dlpi_name), search->library, strlen(search->library))) return 0;
    int file = open(library->dlpi_name, O_RDONLY | O_CLOEXEC);
    if (file < 0) return 1;
    uint64_t address = address_in_file(file, search);
    close(file);
    if (address && is_in_data(library, address, search->size))
        search->address = (void *)(library->dlpi_addr + address);
    return 1;
}

void *find_hidden_variable(const char *library, const char *name, size_t size, int *is_loaded) {
    struct search search = {library, name, size, NULL};
    *is_loaded = dl_iterate_phdr(look_in, &search);
    return search.address;
}

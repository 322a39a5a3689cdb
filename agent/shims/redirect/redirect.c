// Replaces functions in the import tables of the loaded files. See redirect.h.
#include "redirect.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

// The relocations that fill a file's table of imports.
#if defined(__x86_64__)
#define IS_IMPORT(type) ((type) == R_X86_64_JUMP_SLOT || (type) == R_X86_64_GLOB_DAT)
#elif defined(__aarch64__)
#define IS_IMPORT(type) ((type) == R_AARCH64_JUMP_SLOT || (type) == R_AARCH64_GLOB_DAT)
#else
#define IS_IMPORT(type) 0
#endif

struct job {
    const struct redirection *redirections;
    const char *needed;
    const char *const *spared;
    int memory;  // /proc/self/mem, which can write to a read-only slot, and cannot fault.
};

struct loaded_file {
    uintptr_t base;
    uintptr_t end;  // Of its segments, before `base` is added.
    const ElfW(Dyn) *dynamic;
    const ElfW(Sym) *symbols;
    const char *strings;
};

static uintptr_t value_of(const ElfW(Dyn) *entry, ElfW(Sxword) tag) {
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static int needs(const struct loaded_file *file, const char *library) {
    for (const ElfW(Dyn) *entry = file->dynamic; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED &&
            !strncmp(file->strings + entry->d_un.d_val, library, strlen(library)))
            return 1;
    return 0;
}

// Returns whether the dynamic linker has yet to relocate this slot, because another thread is still
// loading the file. Lazy binding would then add the file's base to whatever we wrote there.
static int is_unrelocated(const struct loaded_file *file, const ElfW(Rela) *slot) {
    const uintptr_t *value = (const uintptr_t *)(file->base + slot->r_offset);
    return file->base && __atomic_load_n(value, __ATOMIC_RELAXED) < file->end;
}

static void redirect_slots(const struct job *job, const struct loaded_file *file,
                           ElfW(Sxword) table_tag, ElfW(Sxword) size_tag, size_t first) {
    const ElfW(Rela) *slots = (void *)value_of(file->dynamic, table_tag);
    size_t count = value_of(file->dynamic, size_tag) / sizeof *slots;
    for (size_t i = first; i < count; i++) {
        if (!IS_IMPORT(ELF64_R_TYPE(slots[i].r_info))) continue;
        const ElfW(Sym) *symbol = &file->symbols[ELF64_R_SYM(slots[i].r_info)];
        // A symbol with a value is the real function for everyone, even if it is only a program's
        // stub for its import. A replacement would then call itself.
        if (symbol->st_value) continue;
        for (const struct redirection *each = job->redirections; each->name; each++)
            if (!strcmp(file->strings + symbol->st_name, each->name) &&
                !(table_tag == DT_JMPREL && is_unrelocated(file, &slots[i])))
                (void)!pwrite(job->memory, &each->replacement, sizeof each->replacement,
                              file->base + slots[i].r_offset);
    }
}

static int visit(struct dl_phdr_info *library, size_t size, void *data) {
    (void)size;
    const struct job *job = data;
    struct loaded_file file = {.base = library->dlpi_addr};
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type == PT_DYNAMIC) file.dynamic = (void *)(file.base + segment->p_vaddr);
        if (segment->p_type == PT_LOAD) file.end = segment->p_vaddr + segment->p_memsz;
    }
    if (!file.dynamic || file.dynamic == _DYNAMIC) return 0;
    // The C library has turned these into addresses, except in the vDSO.
    file.strings = (char *)value_of(file.dynamic, DT_STRTAB);
    file.symbols = (void *)value_of(file.dynamic, DT_SYMTAB);
    if ((uintptr_t)file.strings <= file.base) return 0;
    for (const char *const *name = job->spared; name && *name; name++)
        if (strstr(library->dlpi_name, *name)) return 0;
    if (job->needed && !needs(&file, job->needed)) return 0;
    redirect_slots(job, &file, DT_JMPREL, DT_PLTRELSZ, 0);
    // Code built with -fno-plt imports here, after the many relocations that have no symbol.
    redirect_slots(job, &file, DT_RELA, DT_RELASZ, value_of(file.dynamic, DT_RELACOUNT));
    return 0;
}

void redirect(const struct redirection *redirections, const char *needed,
              const char *const *spared) {
    struct job job = {redirections, needed, spared, open("/proc/self/mem", O_WRONLY | O_CLOEXEC)};
    if (job.memory < 0) return;
    dl_iterate_phdr(visit, &job);
    close(job.memory);
}

void redirect_lookups(const void *function, const void *replacement) {
    Dl_info library;
    const ElfW(Sym) *symbol = NULL;
    if (!dladdr1(function, &library, (void **)&symbol, RTLD_DL_SYMENT) || !symbol) return;
    ElfW(Addr) value = symbol->st_value + ((uintptr_t)replacement - (uintptr_t)function);
    int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (memory < 0) return;
    (void)!pwrite(memory, &value, sizeof value, (uintptr_t)&symbol->st_value);
    close(memory);
}

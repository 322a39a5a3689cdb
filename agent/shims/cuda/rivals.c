// Notices when the program's own CUPTI client, such as torch's profiler, is refused because of us.
//
// CUPTI serves one client and tells it nothing of the others. So the libraries that are linked with
// CUPTI get their calls of cuptiSubscribe passed through here, unchanged.
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <unistd.h>

#include "shim.h"

static uint32_t subscribe(void **subscriber, nv_callback *callback, void *data) {
    uint32_t status = cupti.Subscribe(subscriber, callback, data);
    if (status == NV_MULTIPLE_SUBSCRIBERS) report_problem(PROBLEM_RIVAL, status, NULL);
    return status;
}

static uintptr_t value_of(const ElfW(Dyn) *entry, ElfW(Sxword) tag) {
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) entry++;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

static int needs_cupti(const ElfW(Dyn) *entry, const char *strings) {
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_NEEDED && !strncmp(strings + entry->d_un.d_val, "libcupti.", 9))
            return 1;
    return 0;
}

// The slot may be read-only. This way to write needs no change of protection, and cannot fault.
static void redirect(uintptr_t slot) {
    int memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC);
    if (memory < 0) return;
    (void)!pwrite(memory, &(void *){subscribe}, sizeof(void *), slot);
    close(memory);
}

static int visit(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    const ElfW(Dyn) *table = NULL;
    for (int i = 0; i < library->dlpi_phnum; i++)
        if (library->dlpi_phdr[i].p_type == PT_DYNAMIC)
            table = (void *)(library->dlpi_addr + library->dlpi_phdr[i].p_vaddr);
    // The C library has turned these into addresses, except in the vDSO.
    const char *strings = table ? (char *)value_of(table, DT_STRTAB) : NULL;
    if ((uintptr_t)strings <= library->dlpi_addr || !needs_cupti(table, strings)) return 0;
    const ElfW(Sym) *symbols = (void *)value_of(table, DT_SYMTAB);
    const ElfW(Rela) *slots = (void *)value_of(table, DT_JMPREL);
    for (size_t i = 0; i < value_of(table, DT_PLTRELSZ) / sizeof *slots; i++)
        if (!strcmp(strings + symbols[ELF64_R_SYM(slots[i].r_info)].st_name, "cuptiSubscribe"))
            redirect(library->dlpi_addr + slots[i].r_offset);
    return 0;
}

void rivals_watch(void) {
    if (sizeof(void *) == 8) dl_iterate_phdr(visit, NULL);
}

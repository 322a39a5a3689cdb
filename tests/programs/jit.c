// A JIT that can announce its code in every way that cardprof knows.
//
//   jit WAY [OPTION...]
//
// It runs `heavy` for 300 ms, and then `light` for 100 ms. WAY is ijit, jitdump, map, gdb or silent.
// Options: reuse (both at one address), memfd, fork (a child runs light), move (jitdump only),
// buffered (map only), counter|realtime|raw (the jitdump's clock), forget (light is not announced),
// wait (for a line of input, after announcing), private (writes maps and dumps to ./saved).
#include <dlfcn.h>
#include <elf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#if defined(__x86_64__)  // Counts down from 100,000.
static const unsigned char loop[] = {0xb9, 0xa0, 0x86, 0x01, 0x00, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
static uint64_t counter(void) { return __builtin_ia32_rdtsc(); }
#else
static const uint32_t loop[] = {0xd29fffe0, 0xf1000400, 0x54ffffe1, 0xd65f03c0};
static uint64_t counter(void) {
    uint64_t value;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(value));
    return value;
}
#endif

static char **words;
static FILE *out;

static int has(const char *option) {
    for (char **word = words + 1; *word; word++)
        if (!strcmp(*word, option)) return 1;
    return 0;
}

static uint64_t stamp(void) {
    if (has("counter")) return counter();
    struct timespec now;
    clock_gettime(has("realtime") ? CLOCK_REALTIME : has("raw") ? CLOCK_PROCESS_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

static void put(const void *data, size_t size) { fwrite(data, 1, size, out); }
#define PUT(type, ...) put((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}))

static void open_out(const char *folder, const char *pattern) {
    char name[64], path[128];
    sprintf(name, pattern, getpid());
    sprintf(path, "%s/%s", has("private") ? "saved" : folder, name);
    if (!(out = fopen(path, "w+"))) exit(3);
}

static void record_head(uint32_t kind, size_t size) {
    PUT(uint32_t, kind, 16 + size);
    PUT(uint64_t, stamp());
}

static void by_jitdump(const char *name, char *code) {
    if (!out) {
        open_out(".", "jit-%d.dump");
        PUT(uint32_t, 0x4A695444, 1, 40, 0, 0, getpid());
        PUT(uint64_t, stamp(), has("counter"));
        if (!has("private")) mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0);
    }
    record_head(2, 16 + 16 + sizeof "script.js");
    PUT(uint64_t, (uintptr_t)code, 1, (uintptr_t)code);
    PUT(uint32_t, name[0] == 'h' ? 10 : 20, 0);
    put("script.js", sizeof "script.js");
    record_head(0, 40 + strlen(name) + 1 + sizeof loop);
    PUT(uint32_t, getpid(), getpid());
    PUT(uint64_t, (uintptr_t)code, (uintptr_t)code, sizeof loop, name[0]);
    put(name, strlen(name) + 1);
    put(loop, sizeof loop);
}

static void by_ijit(const char *name, char *code) {
    void *collector = dlopen(getenv("INTEL_JIT_PROFILER64") ?: "none", RTLD_LAZY);
    if (!collector) return;
    ((unsigned (*)(void))dlsym(collector, "Initialize"))();
    unsigned lines[][2] = {{sizeof loop, name[0] == 'h' ? 10 : 20}};
    struct {
        unsigned id;
        const char *name;
        void *address;
        unsigned size, line_count;
        void *lines;
        unsigned class_id;
        const char *class_file, *source_file;
    } method = {name[0], name, code, sizeof loop, 1, lines, 0, NULL, "script.js"};
    if (!has("mute")) ((int (*)(int, void *))dlsym(collector, "NotifyEvent"))(13, &method);
}

struct entry {
    struct entry *next, *previous;
    void *object;
    uint64_t size;
};
struct {
    uint32_t version, action;
    struct entry *relevant, *first;
} __jit_debug_descriptor = {1, 0, NULL, NULL};

static void by_gdb(const char *name, char *code) {
    struct object {
        Elf64_Ehdr head;
        Elf64_Shdr sections[4];
        Elf64_Sym symbols[2];
        char names[32];
    } *object = calloc(1, sizeof *object);
    *object = (struct object){
        .head = {{0x7f, 'E', 'L', 'F', 2, 1, 1}, ET_REL, EM_X86_64, 1, .e_shoff = 64,
                 .e_ehsize = 64, .e_shentsize = 64, .e_shnum = 4, .e_shstrndx = 3},
        .sections = {{0},
                     {0, SHT_NOBITS, SHF_ALLOC | SHF_EXECINSTR, (uintptr_t)code, 0, sizeof loop},
                     {0, SHT_SYMTAB, 0, 0, 320, 48, 3, 1, 8, 24},
                     {0, SHT_STRTAB, 0, 0, 368, 32}},
        .symbols = {{0}, {1, ELF64_ST_INFO(STB_GLOBAL, STT_FUNC), 0, 1, 0, sizeof loop}},
    };
    strcpy(object->names + 1, name);
    if (has("private")) {
        open_out(".", name);
        put(object, sizeof *object);
        return;
    }
    struct entry *entry = malloc(sizeof *entry);
    *entry = (struct entry){has("reuse") ? NULL : __jit_debug_descriptor.first, NULL, object, sizeof *object};
    __atomic_store_n(&__jit_debug_descriptor.first, entry, __ATOMIC_RELEASE);
}

static void announce(const char *name, char *code) {
    if (has("jitdump")) by_jitdump(name, code);
    if (has("ijit")) by_ijit(name, code);
    if (has("gdb")) by_gdb(name, code);
    if (has("map")) {
        if (!out) open_out("/tmp", "perf-%d.map");
        fprintf(out, "%lx %zx %s\n", (uintptr_t)code, sizeof loop, name);
    }
    if (out && !has("buffered")) fflush(out);
}

static void run(char *code, double ms) {
    memcpy(code, loop, sizeof loop);
    __builtin___clear_cache(code, code + sizeof loop);
    FOR_MS(ms) ((void (*)(void))code)();
}

int main(int argc, char **argv) {
    words = argv;
    int file = has("memfd") ? memfd_create("code", 0) : -1;
    if (file >= 0 && ftruncate(file, 4096)) return 3;
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, file, 0);
    char *second = has("reuse") ? page : page + 64;
    printf("%d %p\n", getpid(), page);
    announce("heavy", page);
    int is_early = has("fork") || has("wait");
    if (is_early) announce("light", second);
    fflush(stdout);
    if (has("wait")) getchar();
    run(page, has("move") ? 150 : 300);
    if (has("move")) {
        record_head(1, 48);
        PUT(uint32_t, getpid(), getpid());
        PUT(uint64_t, (uintptr_t)page + 128, (uintptr_t)page, (uintptr_t)page + 128, sizeof loop, 'h');
        run(page + 128, 150);
    }
    if (has("fork") && fork()) return wait(NULL) < 0;
    if (!is_early && !has("forget")) announce("light", second);
    run(second, 100);
    return argc < 2;
}

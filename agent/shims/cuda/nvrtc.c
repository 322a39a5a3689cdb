// Gives NVRTC's kernels lines and source, for `record --jit-lines`. It is loaded through LD_AUDIT,
// because CuPy and others find NVRTC with dlsym, and many programs compile before CUDA starts.
//
// The source goes into the cubin itself, as an array that no code uses. It then stays with the very
// code that it made, through PTX, linking and caches. vendors/nvidia/cubin_sources.py reads it.
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "log/shared_file.h"

#define ARRAY "static __device__ __attribute__((used)) char cardprof_source[] = \""
#define MOST_BYTES (1 << 20)  // Of the text that is kept of one program. Later headers are left out.

typedef int create_function(void *, const char *, const char *, int, const char *const *, const char *const *);
typedef int compile_function(void *, int, const char *const *);
static create_function *create;
static compile_function *compile;

// Writes a text and its end, as part of a string literal.
static void spell(FILE *out, const char *text) {
    for (const unsigned char *at = (const void *)text; *at; at++)
        fprintf(out, *at < ' ' || *at > '~' || strchr("\"\\?", *at) ? "\\%03o" : "%c", *at);
    fputs("\\000", out);
}

static void keep(FILE *out, const char *name, const char *text, size_t *room) {
    if (!name || !text || strlen(text) > *room) return;
    *room -= strlen(text);
    spell(out, name), spell(out, text);
}

// NVRTC gives all nameless programs one name, under which their lines would be added together.
static unsigned hash(const char *text) {
    unsigned value = 2166136261u;
    while (*text) value = (value ^ (unsigned char)*text++) * 16777619;
    return value;
}

static int create_with_source(void *program, const char *source, const char *name, int header_count,
                              const char *const *headers, const char *const *header_names) {
    char *longer = NULL;
    char own_name[32];
    size_t size, room = MOST_BYTES;
    FILE *out = source && *source ? open_memstream(&longer, &size) : NULL;
    if (out) {
        if (!name || !*name) sprintf(own_name, "nvrtc-%08x.cu", hash(source)), name = own_name;
        fprintf(out, "%s\n\n" ARRAY, source);  // At the end, it moves no line.
        keep(out, name, source, &room);
        for (int i = 0; headers && header_names && i < header_count; i++)
            keep(out, header_names[i], headers[i], &room);
        fputs("\";\n", out);
        int has_failed = ferror(out);
        if (!fclose(out) && !has_failed) source = longer;
    }
    int status = create(program, source, name, header_count, headers, header_names);
    return free(longer), status;
}

static int asks_for_lines(const char *option) {
    static const char *const known[] = {"-lineinfo", "--generate-line-info", "-G", "--device-debug"};
    for (size_t i = 0; option && i < sizeof known / sizeof *known; i++)
        if (!strcmp(option, known[i])) return 1;
    return 0;
}

static int compile_with_lines(void *program, int count, const char *const *options) {
    if (count < 0 || (count && !options)) return compile(program, count, options);
    const char *more[count + 1];
    for (int i = 0; i < count; i++)
        if (asks_for_lines(more[i] = options[i])) return compile(program, count, options);
    more[count] = "-lineinfo";
    return compile(program, count + 1, more);
}

EXPORT unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

EXPORT unsigned la_objopen(struct link_map *map, Lmid_t space, uintptr_t *cookie) {
    (void)space, (void)cookie;
    return LA_FLG_BINDFROM | (strstr(map->l_name, "libnvrtc") ? LA_FLG_BINDTO : 0);
}

// Of several NVRTCs in one process, only the first that is used is changed.
EXPORT uintptr_t la_symbind64(Elf64_Sym *symbol, unsigned index, uintptr_t *from, uintptr_t *to,
                              unsigned *flags, const char *name) {
    (void)index, (void)from, (void)to, (void)flags;
    void *real = (void *)symbol->st_value;
    if (!strcmp(name, "nvrtcCreateProgram") && (create = create ?: real) == real)
        return (uintptr_t)create_with_source;
    if (!strcmp(name, "nvrtcCompileProgram") && (compile = compile ?: real) == real)
        return (uintptr_t)compile_with_lines;
    return symbol->st_value;
}

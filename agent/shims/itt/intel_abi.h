// The little of Intel's ITT and iJIT interfaces that the collector needs, so that building
// cardprof needs no vendor header. tests/programs/intel_abi_check.c compares it with the real ones.
#pragma once
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

struct itt_function {
    const char *name;  // NULL ends the table.
    void **pointer;
    void *initialiser, *when_absent;
    int group;
};

// The start of the state that each statically linked copy of libittnotify hands over.
struct itt_client {
    unsigned char magic[8];
    unsigned long version[3];
    long flags[3];
    pthread_mutex_t mutex;
    void *library, *error_handler, *library_path;
    struct itt_function *functions;
};

struct itt_domain {
    int enabled;
    const char *name;
    void *wide_name;
    int extra1;
    void *extra2;
    struct itt_domain *next;
};

struct itt_string {
    const char *text;
    void *wide_text;
    int extra1;
    void *extra2;
    struct itt_string *next;
};

enum { ITT_SECTION_TEXT = 3, ITT_SECTION_EXECUTABLE = 0x20000000 };

struct itt_section {
    const char *name;
    int type;
    size_t flags;
    void *address;
    size_t size, file_offset;
};

struct itt_module {
    unsigned version;
    unsigned long long id[3];
    int type;
    const char *name;
    void *object;
    size_t object_size;
    struct itt_section *sections;
    size_t section_count;
};

enum { IJIT_LOAD = 13, IJIT_UNLOAD = 14, IJIT_UPDATE = 15, IJIT_LOAD_V2 = 21, IJIT_LOAD_V3 = 22 };

struct ijit_method {
    unsigned id;
    const char *name;
    void *address;
    unsigned size, line_count;
    const unsigned (*lines)[2];
    union {
        struct {
            unsigned class_id;
            const char *class_file, *source_file;
        } v1;
        struct {
            const char *class_file, *source_file;
        } v2;
    };
};

// Copies the code that Intel's CPU runtime compiles into the code log, before it can run.
//
// The runtime lists each compiled object for debuggers, through GDB's JIT interface. That needs no
// switch, so the code stays as it is. An object joins the list during its program's build, and
// leaves it when the program's last kernel is released. Its addresses then go to the next one.
//
// The runtime's lock on the list is out of reach, and other threads may free entries at any time.
// So entries and objects are read only in ways that cannot fault.
#include <elf.h>
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include "hidden_symbol.h"
#include "log/code_log.h"
#include "shim.h"

#define MAX_OBJECT_BYTES (256 << 20)
#define MAX_ENTRIES 1000000
#define MAX_WALKS 16

// GDB defines these two.
struct jit_entry {
    const struct jit_entry *next, *previous;
    const void *object;
    uint64_t size;
};
struct jit_descriptor {
    uint32_t version, last_action;
    const struct jit_entry *last_changed, *first;
};

// What is kept of one entry.
struct object {
    const struct jit_entry *entry;
    const void *address;
    uint64_t size, hash;
    struct log_section *sections;
    size_t section_count;
    int is_listed;
};

struct objects {
    struct object *items;  // The newest first, as in the runtime's list.
    size_t count;
};

enum occasion {
    MAY_HAVE_BUILT,  // The list may look as before, with new code at the old addresses.
    BEFORE_RELEASE,
    AFTER_RELEASE,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static const volatile struct jit_descriptor *descriptor;
static int was_searched, has_background_builds;
static struct jit_descriptor last_seen;
static struct objects known;

// Returns 0 if the list changed under the walk, or if memory ran out.
static int walk(struct objects *found) {
    size_t room = 0;
    found->count = 0;
    last_seen = *descriptor;
    const struct jit_entry *previous = NULL;
    struct jit_entry fields;
    for (const struct jit_entry *entry = last_seen.first; entry; entry = fields.next) {
        if (!copy_safely(&fields, entry, sizeof fields) || fields.previous != previous) return 0;
        if (found->count == room) {
            room = 2 * room + 16;
            void *larger =
                room < MAX_ENTRIES ? realloc(found->items, room * sizeof *found->items) : NULL;
            if (!larger) return 0;
            found->items = larger;
        }
        found->items[found->count++] =
            (struct object){.entry = entry, .address = fields.object, .size = fields.size};
        previous = entry;
    }
    return 1;
}

// Returns a copy of the object for the caller to free, and sets its hash. NULL if it is gone.
static char *read_image(struct object *object) {
    if (object->size < sizeof(Elf64_Ehdr) || object->size > MAX_OBJECT_BYTES) return NULL;
    size_t words = (object->size + 7) / 8;
    uint64_t *image = calloc(words, 8), hash = 0;
    if (!image || !copy_safely(image, object->address, object->size) ||
        memcmp(image, ELFMAG, SELFMAG)) {
        free(image);
        return NULL;
    }
    for (size_t i = 0; i < words; i++) {
        hash = (hash ^ image[i]) * 0x9e3779b97f4a7c15ull;
        hash ^= hash >> 32;
    }
    object->hash = hash;
    return (char *)image;
}

static void announce(struct object *object) {
    char *image = read_image(object);
    if (!image) return;
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)image;
    Elf64_Shdr section;
    if (header->e_shoff <= object->size &&
        header->e_shnum <= (object->size - header->e_shoff) / sizeof section)
        object->sections = calloc(header->e_shnum, sizeof *object->sections);
    for (size_t i = 0; object->sections && i < header->e_shnum; i++) {
        memcpy(&section, image + header->e_shoff + i * sizeof section, sizeof section);
        if (!(section.sh_flags & SHF_EXECINSTR) || !section.sh_addr || !section.sh_size) continue;
        struct log_section *fields = &object->sections[object->section_count++];
        *fields =
            (struct log_section){section.sh_addr, section.sh_size, section.sh_offset, object->size};
        struct log_part parts[] = {
            {fields, sizeof *fields},
            {image, object->size},
            {(const void *)section.sh_addr, section.sh_size},
        };
        log_write(LOG_GDB_OBJECT, parts, 3);
    }
    free(image);
}

// Returns the known object with the same entry, at or after the place `from`.
static struct object *find_known(const struct object *object, size_t from) {
    for (struct object *old = known.items + from; old < known.items + known.count; old++)
        if (old->entry == object->entry && old->address == object->address &&
            old->size == object->size)
            return old;
    return NULL;
}

// Marks the objects that are both known and still listed, on both sides.
//
// malloc gives a freed entry's address, and its object's, to the next one, so only the content tells
// them apart. New entries come first, so that check ends at the first entry that passes it.
static void match(struct objects *listed) {
    size_t from = 0;
    for (struct object *object = listed->items; object < listed->items + listed->count; object++) {
        struct object *old = find_known(object, from);
        if (!old) continue;
        if (!from) {
            free(read_image(object));
            if (object->hash != old->hash) continue;
        }
        old->is_listed = 1;
        *object = *old;
        from = old - known.items + 1;
    }
}

// Code is announced as gone only if it went just now. Otherwise another JIT may have announced its
// own code at these addresses since, and would lose it.
static void forget_unlisted(int went_just_now) {
    for (struct object *old = known.items; old < known.items + known.count; old++) {
        if (old->is_listed) continue;
        for (size_t i = 0; went_just_now && i < old->section_count; i++)
            log_write(LOG_RANGE_UNLOAD,
                      &(struct log_part){&old->sections[i], sizeof *old->sections}, 1);
        free(old->sections);
    }
    free(known.items);
}

static void announce_changes(enum occasion occasion) {
    struct objects listed = {NULL, 0};
    int is_whole = walk(&listed);
    for (int walks = 1; !is_whole && walks < MAX_WALKS; walks++) {
        sched_yield();
        is_whole = walk(&listed);
    }
    if (!is_whole) last_seen.version = 0;  // The next occasion walks again.
    match(&listed);
    forget_unlisted(is_whole && occasion == AFTER_RELEASE);
    known = listed;
    for (size_t i = known.count; i--;) {
        if (!known.items[i].is_listed) announce(&known.items[i]);
        known.items[i].is_listed = 0;
    }
}

static int has_changed(void) {
    struct jit_descriptor now = *descriptor;
    return memcmp(&now, &last_seen, sizeof now) != 0;
}

static void look(enum occasion occasion) {
    int saved = errno;
    pthread_mutex_lock(&lock);
    if (!was_searched && occasion == MAY_HAVE_BUILT)
        descriptor = find_hidden_variable("libintelocl.so", "__jit_debug_descriptor",
                                          sizeof *descriptor, &was_searched);
    if (descriptor && descriptor->version == 1 && (occasion == MAY_HAVE_BUILT || has_changed()))
        announce_changes(occasion);
    pthread_mutex_unlock(&lock);
    errno = saved;
}

int changes_jit_objects(enum call_number number) {
    return number == AT_clBuildProgram || number == AT_clLinkProgram ||
           number == AT_clCreateKernel || number == AT_clCreateKernelsInProgram ||
           number == AT_clReleaseKernel || number == AT_clReleaseProgram;
}

void watch_jit_objects(struct call *call, hook *make_call) {
    if (call->number == AT_clBuildProgram || call->number == AT_clLinkProgram) {
        if (build_callback(call)) __atomic_store_n(&has_background_builds, 1, __ATOMIC_RELAXED);
        make_call(call);
        look(MAY_HAVE_BUILT);
    } else if (call->number == AT_clReleaseKernel || call->number == AT_clReleaseProgram) {
        look(BEFORE_RELEASE);
        make_call(call);
        look(AFTER_RELEASE);
    } else {
        // A build with a callback ends at any time, but no code runs before its kernel is created.
        make_call(call);
        if (__atomic_load_n(&has_background_builds, __ATOMIC_RELAXED)) look(MAY_HAVE_BUILT);
    }
}

// A child has a log of its own, which may be read without its parent's.
static void after_fork_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    known = (struct objects){NULL, 0};
}

__attribute__((constructor)) static void start(void) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

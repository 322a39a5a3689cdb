// Makes the launch that is to be saved, and copies its buffers before and after. See saving.h.
#include "saving.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "includes.h"

#define ROOM_FOR_TEXTS (256 << 20)  // Pages that are never written cost nothing.

// Where a buffer's bytes lie. Sub-buffers, and buffers in the host's memory, may share theirs.
struct extent {
    word whole;  // The buffer that it is a part of, or else itself.
    size_t start, size;
    int is_on_host;  // `start` is then an address.
    int is_read_only;
};

struct saving {
    char *memory;
    size_t size, used;
    word queue;
    uint32_t count;
    struct argument *arguments;
    word buffers[MOST_ARGUMENTS];  // Each at its first place.
    struct extent extents[MOST_ARGUMENTS];  // Of every argument that is a buffer.
    const char *problem;
};

// Returns the room for the next part's content, or NULL. The last bytes are kept for a problem.
static void *room_for(struct saving *saving, size_t size) {
    if (saving->used + size + 4096 <= saving->size)
        return saving->memory + saving->used + sizeof(struct saved_part);
    saving->problem = "its source and includes are too large";
    return NULL;
}

// The part counts only from now on, in case the program dies half way.
static void end_part(struct saving *saving, enum saved_kind kind, uint32_t place, size_t size) {
    *(struct saved_part *)(saving->memory + saving->used) = (struct saved_part){kind, place, size};
    saving->used += sizeof(struct saved_part) + (size + 7) / 8 * 8;
}

static void add(struct saving *saving, enum saved_kind kind, uint32_t place, const void *data,
                size_t size) {
    void *room = data ? room_for(saving, size) : NULL;
    if (room) memcpy(room, data, size), end_part(saving, kind, place, size);
}

static void add_text(struct saving *saving, enum saved_kind kind, const char *text) {
    add(saving, kind, 0, text, text ? strlen(text) : 0);
}

static void add_include(void *context, const char *path, const char *content, size_t size) {
    size_t path_size = strlen(path) + 1;
    char *room = room_for(context, path_size + size);
    if (!room) return;
    memcpy(mempcpy(room, path, path_size), content, size);
    end_part(context, SAVED_INCLUDE, 0, path_size + size);
}

static void add_program(struct saving *saving, word kernel) {
    word program = 0;
    size_t size;
    ASK_FOR(clGetKernelInfo, program, kernel, OCL_KERNEL_PROGRAM);
    char *source = ask_whole(AT_clGetProgramInfo, program, 0, OCL_PROGRAM_SOURCE, &size);
    char *il = source && *source ? NULL
                                 : ask_whole(AT_clGetProgramInfo, program, 0, OCL_PROGRAM_IL, &size);
    char *directory = getcwd(NULL, 0);
    add(saving, SAVED_IL, 0, il, size);
    add_text(saving, SAVED_SOURCE, source);
    add_text(saving, SAVED_OPTIONS, options_of(program));
    add_text(saving, SAVED_DIRECTORY, directory);
    if (source) find_includes(source, options_of(program), add_include, saving);
    free(source), free(il), free(directory);
}

// The host may be forbidden to read the program's own buffer, so it reads a copy.
static void add_buffer(struct saving *saving, enum saved_kind kind, uint32_t place) {
    size_t size = saving->extents[place].size;
    word context = 0, queue = saving->queue, zero = 0;
    int32_t status = 0;
    void *room = room_for(saving, size);
    ASK_FOR(clGetCommandQueueInfo, context, queue, OCL_QUEUE_CONTEXT);
    word copy = invoke(next[AT_clCreateBuffer],
                       (word[MAX_ARGUMENTS]){context, OCL_MEM_READ_WRITE, size, 0, (word)&status});
    if (!room || status ||
        ASK(clEnqueueCopyBuffer, queue, saving->buffers[place], copy, zero, zero, size, zero, NULL,
            NULL) ||
        ASK(clFinish, queue) ||
        ASK(clEnqueueReadBuffer, queue, copy, 1, zero, size, room, zero, NULL, NULL))
        saving->problem = "a buffer could not be copied, as when the device's memory is full";
    else
        end_part(saving, kind, place, size);
    if (copy) ASK(clReleaseMemObject, copy);
}

static struct extent extent_of(word buffer) {
    struct extent extent = {0};
    word flags = 0, flags_of_whole = 0, address = 0;
    ASK_FOR(clGetMemObjectInfo, extent.size, buffer, OCL_MEM_SIZE);
    ASK_FOR(clGetMemObjectInfo, flags, buffer, OCL_MEM_FLAGS);
    ASK_FOR(clGetMemObjectInfo, extent.whole, buffer, OCL_MEM_ASSOCIATED_MEMOBJECT);
    if (extent.whole)
        ASK_FOR(clGetMemObjectInfo, extent.start, buffer, OCL_MEM_OFFSET);
    else
        extent.whole = buffer;
    ASK_FOR(clGetMemObjectInfo, flags_of_whole, extent.whole, OCL_MEM_FLAGS);
    if (flags_of_whole & OCL_MEM_USE_HOST_PTR)
        ASK_FOR(clGetMemObjectInfo, address, extent.whole, OCL_MEM_HOST_PTR);
    extent.start += address, extent.is_on_host = address != 0;
    extent.is_read_only = (flags & OCL_MEM_READ_ONLY) != 0;
    return extent;
}

static int is_same(const struct extent *a, const struct extent *b) {
    return a->whole == b->whole && a->start == b->start && a->size == b->size;
}

// Returns whether a kernel could write through one and see it through the other, which two
// separate copies would not repeat.
static int interferes(const struct extent *a, const struct extent *b) {
    return (a->whole == b->whole || (a->is_on_host && b->is_on_host)) && !is_same(a, b) &&
           a->start < b->start + b->size && b->start < a->start + a->size &&
           !(a->is_read_only && b->is_read_only);
}

// Returns the place at which the same bytes are first passed.
static uint32_t first_place(const struct saving *saving, uint32_t place) {
    uint32_t first = 0;
    while (!is_same(&saving->extents[first], &saving->extents[place])) first++;
    return first;
}

// Returns the size of all buffers, or sets the problem.
static uint64_t find_buffers(struct saving *saving) {
    uint64_t total = 0;
    for (uint32_t place = 0; place < saving->count; place++) {
        const struct argument *argument = &saving->arguments[place];
        word buffer = memory_in(argument);
        uint32_t type = 0;
        if (argument->form == UNSET) saving->problem = "not all its arguments were seen to be set";
        if (argument->form == SHARED_POINTER) saving->problem = "it takes shared virtual memory";
        if (!buffer) continue;
        if (ASK_FOR(clGetMemObjectInfo, type, buffer, OCL_MEM_TYPE) || type != OCL_MEM_OBJECT_BUFFER) {
            saving->problem = "it takes an image or a pipe";
            continue;
        }
        saving->extents[place] = extent_of(buffer);
        for (uint32_t earlier = 0; earlier < place; earlier++)
            if (interferes(&saving->extents[earlier], &saving->extents[place]))
                saving->problem = "two of its buffers overlap, and are not both CL_MEM_READ_ONLY";
        if (first_place(saving, place) == place)
            saving->buffers[place] = buffer, total += saving->extents[place].size;
    }
    if (total > MOST_SAVED_BYTES) saving->problem = "its buffers are over the limit of 1 GiB";
    return saving->problem ? 0 : total;
}

static void add_arguments(struct saving *saving) {
    for (uint32_t place = 0; place < saving->count; place++) {
        const struct argument *argument = &saving->arguments[place];
        word buffer = memory_in(argument), first = first_place(saving, place);
        if (saving->buffers[place])
            add_buffer(saving, SAVED_BEFORE, place);
        else if (buffer)
            add(saving, SAVED_ALIAS, place, &first, sizeof first);
        else if (argument->form == LOCAL)
            add(saving, SAVED_LOCAL, place, &argument->size, sizeof argument->size);
        else
            add(saving, SAVED_VALUE, place, argument->value, argument->size);
    }
}

static void add_sizes(struct saving *saving, const word *a) {
    word sizes[10] = {(uint32_t)a[2]};
    for (int kind = 0; kind < 3; kind++)
        for (word n = 0; a[3 + kind] && n < sizes[0] && n < 3; n++)
            sizes[1 + 3 * kind + n] = ((const word *)a[3 + kind])[n];
    add(saving, SAVED_SIZES, 0, sizes, sizeof sizes);
}

static void leave_empty(void *memory) { (void)memory; }

static void save(struct call *call, hook *launch, const char *kernel) {
    const word *a = call->a;
    struct saving saving = {.queue = a[0], .arguments = arguments_of(a[1])};
    ASK_FOR(clGetKernelInfo, saving.count, a[1], OCL_KERNEL_NUM_ARGS);
    if (!saving.arguments || saving.count > MOST_ARGUMENTS)
        saving.count = 0, saving.problem = "it has too many arguments";
    // Waiting for the buffers could then last for ever.
    if (__atomic_load_n(&unset_user_events, __ATOMIC_RELAXED) > 0)
        saving.problem = "it may wait for a user event that the program has yet to set";
    size_t wanted = 2 * find_buffers(&saving) + ROOM_FOR_TEXTS;
    if ((saving.size = shared_file_room(0, wanted, 8192)) < wanted)
        saving.problem = "the program's limit on the size of files is too low";
    char name[128];
    const char *session = getenv(SESSION_VARIABLE) ?: "";
    snprintf(name, sizeof name, "cardprof-launch-%s", session);
    if (saving.size) saving.memory = shared_file_post(session, name, saving.size, leave_empty);
    if (!saving.memory) return launch(call);

    add_text(&saving, SAVED_KERNEL, kernel);
    if (!saving.problem) {
        if ((uint32_t)a[6] && a[7]) ASK(clWaitForEvents, (uint32_t)a[6], a[7]);
        ASK(clFinish, saving.queue);
        add_program(&saving, a[1]), add_arguments(&saving), add_sizes(&saving, a);
    }
    launch(call);
    if (!saving.problem && (call->status || ASK(clFinish, saving.queue)))
        saving.problem = "the launch failed";
    for (uint32_t place = 0; place < saving.count && !saving.problem; place++)
        if (saving.buffers[place]) add_buffer(&saving, SAVED_AFTER, place);
    if (saving.problem) {
        strcpy(saving.memory + saving.used + sizeof(struct saved_part), saving.problem);
        end_part(&saving, SAVED_PROBLEM, 0, strlen(saving.problem));
    }
    munmap(saving.memory, saving.size);
}

SELDOM void launch_and_save(struct call *call, hook *launch) {
    char *kernel = name_if_wanted(call->a[1]);
    if (kernel && !__atomic_sub_fetch(&launches_to_go, 1, __ATOMIC_RELAXED)) {
        is_saving = 0;
        save(call, launch, kernel);
    } else {
        launch(call);
    }
    free(kernel);
}

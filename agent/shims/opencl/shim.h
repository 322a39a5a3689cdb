// What the files of the OpenCL layer share. They are listed from the bottom up: a file calls only
// those that come before it here, and layer.c calls them all.
#pragma once
#include "abi.h"
#include "log/trace_names.h"
#include "stack/stack.h"

// The extensions that are traced, in the form of calls.h.
#define EXTENSIONS                                  \
    CALL(, clEnqueueMemcpyINTEL, 8, RETURNED)       \
    CALL(, clEnqueueMemFillINTEL, 8, RETURNED)      \
    CALL(, clEnqueueMemsetINTEL, 7, RETURNED)       \
    CALL(, clCreateCommandBufferKHR, 4, LAST)       \
    CALL(, clRetainCommandBufferKHR, 1, RETURNED)   \
    CALL(, clReleaseCommandBufferKHR, 1, RETURNED)  \
    CALL(, clCommandNDRangeKernelKHR, 12, RETURNED) \
    CALL(, clEnqueueCommandBufferKHR, 6, RETURNED)

// One call by the program. A hook may change the arguments before it passes the call on.
struct call {
    enum call_number number;
    word a[MAX_ARGUMENTS];
    word result;
    int32_t status;
    uint64_t start_ns, end_ns;
    int has_command;  // A command's record is still to come.
    text_id stack;    // Only calls that enqueue or wait have one.
};

typedef void hook(struct call *);

// next.c: the next layer's functions, or the loader's.
extern opencl_function next[CALL_COUNT];

// The shim's own calls, which are not recorded. They give the status.
#define ASK(name, ...) ((int32_t (*)())(void (*)(void))next[AT_##name])(__VA_ARGS__)
#define ASK_FOR(name, variable, ...) ASK(name, __VA_ARGS__, sizeof(variable), &(variable), NULL)

// Makes the call, and sets its result, status and times.
void pass_on(struct call *call);
const char *call_text(enum call_number number);
text_id call_name(enum call_number number);

// A query's whole answer, followed by a NUL, for the caller to free. NULL if there is none.
// `device` is 0 for the queries that take none.
char *ask_whole(enum call_number query, word object, word device, word what, size_t *size);
// Returns whether the name of the device's platform has this text in it.
int is_of_platform(word device, const char *text);

// llvmpipe.c
int is_llvmpipe(word device, const char *device_name);
void log_when_run(word event, word kernel, const struct trace_command *command);

// objects.c: the shim's notes on the program's handles. All need the lock.
enum object_kind {
    OBJECT_QUEUE,
    OBJECT_DEVICE,
    OBJECT_KERNEL,
    OBJECT_EVENT,
    OBJECT_MAPPING,
    OBJECT_COMMAND_BUFFER,
    OBJECT_PROGRAM,
    OBJECT_MEMORY,     // These three are for saving a launch.
    OBJECT_ARGUMENTS,
    OBJECT_OPTIONS,
};
struct note {
    word first, second;
};
// Zeroed, and on cache lines of its own: the runtime's workers keep taking away those of its heap.
void *allocate_apart(size_t size);
void objects_lock(void);
void objects_unlock(void);
struct note *object_find(enum object_kind kind, word handle);
void object_put(enum object_kind kind, word handle, struct note note);
void object_remove(enum object_kind kind, word handle);

// queues.c. A queue's entry is never freed, and serves the next queue with its handle.
struct queue {
    struct queue *previous, *next;  // Among the busy queues of pending.c, if it `is_listed`.
    word handle;
    struct pending *first, *last;
    uint32_t number, device, enqueued;
    text_id device_name;
    int is_listed, is_out_of_order, hides_profiling, is_llvmpipe;
    word *asked;  // The program's list of properties, if the runtime was given another.
    size_t asked_size;
};
struct queue *queue_of(word handle);
hook create_queue, create_queue_with_properties, get_queue_info, get_profiling_info;

// pending.c: commands whose times are still to come.
extern size_t pending_count;  // Changed under the lock, and read without it.
// It takes over one reference to the event. `is_shared` says that the program has one too.
// If `opening` is not 0, it takes that event over too, and the command starts when that one ends.
int pending_add(struct queue *queue, word event, int is_shared, word opening,
                const struct trace_command *command);
// Records the commands that have ended. `queue` is searched even past those that have not.
void pending_collect(struct queue *queue);
void pending_collect_event(word event);
hook finish, wait_for_events, get_event_info, after_collecting;
hook collect_and_get_queue_info, get_profiling_info_and_collect;

// kept_builds.c: the records of builds, which a prepared process keeps for later sessions.
// Logs or keeps an EVENT_PROGRAM or EVENT_BUILD. It fills in the numbers of `content` and `path`.
void record_of_build(struct trace_event event, const char *path, const void *content, size_t size);
// Logs all that is kept of a program, unless this session has it already.
void log_kept_builds(word program);
hook retain_program, release_program;

// memory.c
hook create_memory, allocate_shared, free_shared;
void note_freed_shared(const struct call *enqueued);

// commands.c
int is_command(enum call_number number);
hook enqueue, release_kernel;
// Returns a command with what every call that enqueues on this queue knows of it.
struct trace_command command_of(const struct call *call, const struct queue *queue,
                                enum command_purpose purpose);

// pocl_lines.c
int is_pocl(word device);
hook build_with_lines, get_build_info;

// command_buffers.c
hook create_command_buffer, retain_command_buffer, release_command_buffer;
hook record_kernel, enqueue_command_buffer;

// builds.c
hook create_program, build_program;
// Returns the function that a build, compilation or link is to call when it ends, or 0.
word build_callback(const struct call *call);

// jit_objects.c: the code that Intel's CPU runtime compiles. It needs no session.
int changes_jit_objects(enum call_number number);
// Has `make_call` make one of those calls, and announces the code that came or went.
void watch_jit_objects(struct call *call, hook *make_call);

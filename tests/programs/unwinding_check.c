// Takes a stack with the shims' unwinder and with glibc's, in the situation that argv[1] names.
// Prints how ours ended, its number of frames, and how many of the innermost agree with glibc's,
// which is then followed by glibc's number of frames.
#include <alloca.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "stack/unwind.h"

#define KEPT __attribute__((noinline, noclone))
#define NO_TAIL_CALL() __asm__ volatile("")
#define ROOM (1 << 18)

typedef void action(void);

static struct unwinder unwinder;
static char **arguments;
static int skips_glibc;  // It faults where a frame's registers are wrong.

KEPT static void compare(void) {
    static void *theirs[4096];
    int count = skips_glibc ? 0 : backtrace(theirs, 4096);
    for (int round = 0; round < 2; round++) {  // The second uses the rules that the first learnt.
        unwind(&unwinder);
        size_t same = 1;  // The innermost frames are two different calls in this function.
        while (same < unwinder.count && (int)same < count &&
               (uintptr_t)theirs[same] - unwinder.addresses[same] <= 1)
            same++;
        printf("%d %zu %zu %d\n", unwinder.end, unwinder.count, same, count);
    }
}

KEPT static void nested(int depth, action *inner) {
    if (depth)
        nested(depth - 1, inner);
    else
        inner();
    NO_TAIL_CALL();
}

static void plain(void) { nested(20, compare); }
static void too_deep(void) { nested(3000, compare); }

KEPT static void realigned(void) {
    _Alignas(256) char fixed[300];
    char *varying = alloca(strlen(arguments[1]) * 1000);
    __asm__ volatile("" : : "r"(fixed), "r"(varying) : "memory");
    plain();
    __asm__ volatile("" : : "r"(fixed), "r"(varying) : "memory");
}

static int order(const void *a, const void *b) { return plain(), a < b; }
static void callback(void) { qsort((int[]){1, 2}, 2, sizeof(int), order); }

static void *in_thread(void *unused) { return plain(), unused; }
static void thread(void) {
    pthread_t id;
    pthread_create(&id, NULL, in_thread, NULL);
    pthread_join(id, NULL);
}

static void handle(int number) {
    plain();
    if (number == SIGSEGV) exit(0);
}

static void signalled(void) {
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
}

KEPT static int leaf(volatile int *address) { return *address; }
static void other_stack(void) {
    sigaltstack(&(stack_t){.ss_sp = malloc(ROOM), .ss_size = ROOM}, NULL);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_ONSTACK}, NULL);
    exit(leaf(NULL));
}

static void coroutine(void) {
    static ucontext_t outer, inner;
    char *memory = mmap(NULL, 2 * ROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(memory + ROOM, ROOM);
    getcontext(&inner);
    inner.uc_stack = (stack_t){.ss_sp = memory, .ss_size = ROOM}, inner.uc_link = &outer;
    makecontext(&inner, plain, 0);
    swapcontext(&outer, &inner);
}

// Each library has `void through(action *)`, and all but the first take the place of the one before.
static void libraries(void) {
    for (char **path = arguments + 2; *path; path++) {
        void *library = dlopen(*path, RTLD_NOW);
        ((void (*)(action *))dlsym(library, "through"))(plain);
        dlclose(library);
    }
}

// Each piece of code calls its first argument. The wild one first makes its second the frame pointer,
// and the relay calls that instead.
#if defined(__x86_64__)
static const char framed[] = "\x55\x48\x89\xe5\xff\xd7\x5d\xc3";
static const char wild[] = "\x55\x48\x89\xf5\xff\xd7\x5d\xc3";
static const char trampoline[] = "\x48\x83\xec\x18\xff\xd7\x48\x83\xc4\x18\xc3";
static const char frameless[] = "\x50\xff\xd7\x58\xc3";
static const char relay[] = "\x55\x48\x89\xe5\xff\xd6\x5d\xc3";
static const char storing[] = "\x55\x48\x89\xe5\x56\x56\xff\xd7\xc9\xc3";
#else
static const uint32_t relay[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0020, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t storing[] = {0xa9bf7bfd, 0x910003fd, 0xa9bf07e1, 0xd63f0000,
                                   0x910043ff, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t framed[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t wild[] = {0xa9bf7bfd, 0xaa0103fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
static const uint32_t frameless[] = {0xf81f0ffe, 0xd63f0000, 0xf84107fe, 0xd65f03c0};
#define trampoline framed
#endif

static void *loaded(const void *code, size_t size) {
    char *copy =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, code, size);
    __builtin___clear_cache(copy, copy + size);
    return copy;
}

KEPT static void run_code(const void *code, size_t size, uintptr_t argument) {
    ((void (*)(action *, uintptr_t))loaded(code, size))(compare, argument);
    NO_TAIL_CALL();
}

KEPT static void direct(void) {
    compare();
    NO_TAIL_CALL();
}

// After each, `direct` gives the stack that the code's should have, but for two frames.
static void jit_framed(void) { run_code(framed, sizeof framed, 0), direct(), exit(0); }
static void jit_trampoline(void) { run_code(trampoline, sizeof trampoline, 0), direct(), exit(0); }
static void jit_frameless(void) { run_code(frameless, sizeof frameless, 0), exit(0); }

// The frameless code finds its caller's frame pointer, which leads to an indirect call.
KEPT static void with_frame_pointer(void) {
    __asm__ volatile("" : : "r"(alloca(strlen(arguments[1]))) : "memory");
    ((void (*)(action *))loaded(frameless, sizeof frameless))(compare);
    NO_TAIL_CALL();
}

static void jit_hiding(void) { nested(1, with_frame_pointer), exit(0); }

// The same, where that caller was made at run time too.
static void jit_hiding_jit(void) {
    ((void (*)(action *, void *))loaded(relay, sizeof relay))(compare, loaded(frameless, sizeof frameless));
    exit(0);
}

// Its frame holds its second argument: pointers that are no return addresses.
static void jit_with_data(void) {
    uintptr_t closed = (uintptr_t)mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t values[] = {closed + 8, (uintptr_t)&unwinder, (uintptr_t)calloc(1, 64) + 32, -1};
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        run_code(storing, sizeof storing, values[i]);
    direct(), exit(0);
}

static void jit_wild(void) {
    uintptr_t circle[2] = {(uintptr_t)circle, (uintptr_t)circle};
    uintptr_t closed = (uintptr_t)mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    uintptr_t bad_return[2] = {0, closed + 8};
    uintptr_t values[] = {0, 1, -8, -16, closed, closed - 8, (uintptr_t)circle, (uintptr_t)bad_return,
                          ((uintptr_t)arguments | 0xfff) + (16 << 20)};
    skips_glibc = 1;
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        run_code(wild, sizeof wild, values[i]);
}

static void *keep_unwinding(void *unused) {
    static struct unwinder other;
    for (;;) unwind(&other);
    return unused;
}

// A child that inherited the loader's lock from the other thread would hang.
static void forks(void) {
    pthread_t id;
    pthread_create(&id, NULL, keep_unwinding, NULL);
    for (int i = 0, status; i < 100; i++) {
        if (!fork()) {
            alarm(20);
            unwind(&unwinder);
            _exit(unwinder.end != STACK_WHOLE);
        }
        if (wait(&status) < 0 || status) exit(1);
    }
    plain();
}

int main(int count, char **given) {
#define CASE(name) {#name, name}
    static const struct {
        const char *name;
        action *run;
    } cases[] = {CASE(plain),      CASE(too_deep),       CASE(realigned),     CASE(callback),
                 CASE(thread),     CASE(signalled),      CASE(other_stack),   CASE(coroutine),
                 CASE(jit_framed), CASE(jit_trampoline), CASE(jit_frameless), CASE(jit_wild),
                 CASE(jit_hiding), CASE(jit_hiding_jit), CASE(jit_with_data), CASE(libraries),
                 CASE(forks)};
    arguments = given;
    backtrace((void *[1]){0}, 1);  // Its first call loads a library.
    for (size_t i = 0; count > 1 && i < sizeof cases / sizeof *cases; i++)
        if (!strcmp(given[1], cases[i].name)) cases[i].run();
}

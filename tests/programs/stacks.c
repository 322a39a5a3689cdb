// Stacks of many kinds, whose callers are known. Each argument names one, which runs for 150 ms.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define MS 150
#define NO_TAIL_CALL __asm__ volatile("")
#define TOUCHED(array) (memset(array, 1, sizeof array), ({ __asm__ volatile("" ::"r"(array) : "memory"); }))

__attribute__((noipa)) void leaf(long turns) { while (turns--) __asm__ volatile(""); }
APART void first(void) { leaf(300000); NO_TAIL_CALL; }
APART void second(void) { leaf(100000); NO_TAIL_CALL; }
APART void leaves(void) { FOR_MS(4 * MS) first(), second(); }

APART void bottom(void) { SPIN(MS); }
APART void recurse(int depth) {
    char large[1000];
    TOUCHED(large);
    depth ? recurse(depth - 1) : bottom();
    NO_TAIL_CALL;
}
APART void deep(void) { recurse(40); NO_TAIL_CALL; }
APART void too_deep(void) { recurse(100); NO_TAIL_CALL; }

APART void small(int depth) { depth ? small(depth - 1) : bottom(); NO_TAIL_CALL; }
APART void many(void) { small(2500); NO_TAIL_CALL; }

// The handler interrupts the program's own code.
static volatile sig_atomic_t is_handled;
APART void handler(int number) { SPIN(MS); is_handled = 1; }
APART void interrupted(void) {
    signal(SIGALRM, handler);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 50000}, NULL);
    while (!is_handled) continue;
}

// Through a PLT stub into the vDSO.
APART void clocks(void) {
    struct timespec now;
    FOR_MS(MS) for (int i = 0; i < 1000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

APART void *in_thread(void *unused) { SPIN(MS); return NULL; }
APART void threaded(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
}

APART void in_child(void) { SPIN(MS); }
APART void forked(void) {
    if (!fork()) in_child(), _exit(0);
    wait(NULL);
}

// Through the loader, into a library that is new to the process.
APART void loading(void) {
    FOR_MS(MS) {
        void *library = dlopen("libm.so.6", RTLD_NOW);
        double (*function)(double) = dlsym(library, "lgamma");
        for (int i = 0; i < 1000; i++) function(i);
        dlclose(library);
    }
}

// Like a hand-written kernel: no table, a realigned stack, and data in the frame pointer.
void bare(long turns);
#if defined(__x86_64__)
__asm__(".text; .globl bare; .type bare, @function; bare: push %rbx; push %rbp; mov %rsp, %rbx\n"
        "sub $300, %rsp; and $-64, %rsp; mov %rdi, %rbp; 1: dec %rbp; jnz 1b\n"
        "mov %rbx, %rsp; pop %rbp; pop %rbx; ret; .size bare, . - bare");
#else
__asm__(".text; .globl bare; .type bare, %function; bare: stp x19, x29, [sp, -32]!; str x30, [sp, 16]\n"
        "sub sp, sp, 320; mov x29, x0; mov x30, x0; 1: subs x29, x29, 1; b.ne 1b\n"
        "add sp, sp, 320; ldr x30, [sp, 16]; ldp x19, x29, [sp], 32; ret; .size bare, . - bare");
#endif
APART void tableless(void) { FOR_MS(MS) bare(100000); }

// A JIT's leaf, which leaves the frame pointer as it is, and which nobody announces.
APART void calls_copy(void (*code)(long)) { code(100000); NO_TAIL_CALL; }
APART __attribute__((optimize("no-omit-frame-pointer"))) void unannounced(void) {
    char *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, leaf, 64);
    __builtin___clear_cache(code, code + 64);
    FOR_MS(MS) calls_copy((void (*)(long))code);
}

#if defined(__x86_64__)
// Its frame pointer leads to a function pointer, as in code that uses that register for data.
APART void never_called(void) { abort(); }
APART void misleading(void) {
    void *volatile record[2] = {NULL, never_called};
    FOR_MS(MS)
    __asm__ volatile("mov %%rbp, %%rdx; mov %0, %%rbp; mov $100000, %%ecx; 1: dec %%ecx; jnz 1b; mov %%rdx, %%rbp"
                     :: "a"(record) : "rcx", "rdx", "memory");
}
#endif

// The secret is the variable SECRET: 16 bytes. It is on the stack, in registers, and where a frame
// pointer leads. So is a number that equals an address in this program's code.
APART void secretive(void) {
    uint64_t words[3];
    memcpy(words, getenv("SECRET"), 16);
    words[2] = (uintptr_t)bare + 1;
    FOR_MS(MS) {
#if defined(__x86_64__)
        __asm__ volatile("mov %%rbp, %%rdx; mov %0, %%rbp; mov $100000, %%ecx; 1: dec %%ecx; jnz 1b; mov %%rdx, %%rbp"
                         :: "a"(words), "b"(words[0]), "S"(words[1]), "D"(words[2]) : "rcx", "rdx", "memory");
#else
        for (int i = 0; i < 100000; i++) __asm__ volatile("" :: "r"(words), "r"(words[0]), "r"(words[1]) : "memory");
#endif
    }
}

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
#define OFFER(name) if (!strcmp(argv[i], #name)) name()
        OFFER(leaves); OFFER(deep); OFFER(too_deep); OFFER(interrupted); OFFER(clocks);
        OFFER(threaded); OFFER(forked); OFFER(loading); OFFER(tableless); OFFER(unannounced);
        OFFER(secretive); OFFER(many);
#if defined(__x86_64__)
        OFFER(misleading);
#endif
        if (!strcmp(argv[i], "again")) argv[i] = argv[0], execv(argv[0], argv + i);
        if (!strcmp(argv[i], "forever")) for (;;) deep();
    }
    return 0;
}

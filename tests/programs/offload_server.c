// An arm64 server that compiles its kernels at run time, and announces them through iJIT.
// For each number on its input it runs heavy_kernel three times as long as light_kernel, and
// answers. The first is compiled at the start, before anyone attaches; the second on demand.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef void kernel(long turns);

struct method {
    unsigned id;
    const char *name;
    void *address;
    unsigned size;
    char rest[64];
};

static int (*notify)(int event, struct method *);

static kernel *compile(const char *name) {
    static const uint32_t loop[] = {
        0xf1000400,  // subs x0, x0, #1
        0x54ffffe1,  // b.ne .-4
        0xd65f03c0,  // ret
    };
    static unsigned count;
    char *code = mmap(NULL, sizeof loop, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (code == MAP_FAILED) exit(1);
    memcpy(code, loop, sizeof loop);
    __builtin___clear_cache(code, code + sizeof loop);
    if (notify) notify(13, &(struct method){++count, name, code, sizeof loop, {0}});
    return (kernel *)code;
}

int main(void) {
    const char *path = getenv("INTEL_JIT_PROFILER64");
    void *collector = path ? dlopen(path, RTLD_NOW) : NULL;
    if (collector) {
        ((unsigned (*)(void))dlsym(collector, "Initialize"))();
        notify = dlsym(collector, "NotifyEvent");
    }
    kernel *heavy = compile("heavy_kernel");
    for (long turns; scanf("%ld", &turns) == 1;) {
        kernel *light = compile("light_kernel");
        for (int round = 0; round < 4; round++) heavy(3 * turns / 4), light(turns / 4);
        puts("done");
        fflush(stdout);
    }
    return 0;
}

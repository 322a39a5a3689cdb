// nvrtc_client NAME SOURCE HEADER OPTION...: prints the cubin. HEADER is the text of twice.h.
// With LOOK_UP it finds NVRTC's functions with dlsym, as CuPy does.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

int nvrtcCreateProgram(), nvrtcCompileProgram(), nvrtcGetCUBINSize(), nvrtcGetCUBIN();
#ifdef LOOK_UP
#define CALL(name) ((int (*)())dlsym(dlopen("libnvrtc.so.13", RTLD_NOW), #name))
#else
#define CALL(name) name
#endif

int main(int argc, char **argv) {
    void *program;
    size_t size;
    if (CALL(nvrtcCreateProgram)(&program, argv[2], argv[1], 1, &argv[3], &(char *){"twice.h"}) ||
        CALL(nvrtcCompileProgram)(program, argc - 4, argv + 4) || nvrtcGetCUBINSize(program, &size))
        return 1;
    char *cubin = malloc(size);
    return nvrtcGetCUBIN(program, cubin) || !fwrite(cubin, size, 1, stdout);
}

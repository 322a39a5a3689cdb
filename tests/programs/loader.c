// loader [LIBRARY FUNCTION MILLISECONDS | delete | close | wait]...
//
// Runs a function of each library. `delete` makes it remove the next library once it is loaded,
// `close` unloads the last one, and `wait` prints a line and reads one.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    void *library = NULL;
    for (int at = 1, deleting = 0; at < argc; at++) {
        if (!strcmp(argv[at], "delete")) {
            deleting = 1;
        } else if (!strcmp(argv[at], "close")) {
            dlclose(library);
        } else if (!strcmp(argv[at], "wait")) {
            puts("waiting"), fflush(stdout), getchar();
        } else {
            if (!(library = dlopen(argv[at], RTLD_NOW))) return puts(dlerror());
            if (deleting) unlink(argv[at]);
            void (*function)(double) = dlsym(library, argv[at + 1]);
            printf("%p\n", function);
            function(atof(argv[at + 2]));
            at += 2;
        }
    }
    return 0;
}

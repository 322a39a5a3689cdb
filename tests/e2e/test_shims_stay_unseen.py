"""The shims' shared parts do not change what a program does, even at awkward moments."""

import subprocess

from support import needs

SHIMS = needs.ROOT / "agent/shims"

# The dynamic linker relocates `early` first, and runs its resolver then. At that moment `late` is
# listed as loaded but not yet relocated, as if another thread were loading it.
EARLY = """
extern void (*while_loading)(void);
static void nothing(void) {}
static void *resolve(void) { while_loading(); return nothing; }
static void resolved(void) __attribute__((ifunc("resolve")));
void early(void) { resolved(); }
"""
LATE = r"""
#include <unistd.h>
void early(void);
void late(void) { early(); (void)!write(1, "late\n", 5); }
"""
LOADS_WHILE_REDIRECTING = r"""
#include <dlfcn.h>
#include <unistd.h>
#include "redirect/redirect.h"
static ssize_t on_write(int file, const void *data, size_t size) {
    (void)!write(file, "redirected ", 11);
    return write(file, data, size);
}
static void start(void) { redirect((struct redirection[]){{"write", on_write}, {0}}, NULL, NULL); }
void (*while_loading)(void) = start;
int main(int argc, char **argv) {
    void (*late)(void) = dlsym(dlopen(argv[1], RTLD_LAZY), "late");
    late();
    start();
    late();
}
"""
WRITES_TO_CLOSED_OUTPUT = r"""
#include <unistd.h>
#include "log/shared_file.h"
static void fill_in(void *memory) {}
int main(void) {
    close(1);
    if (!shared_file_create(&(struct shared_file){0}, "log", 4096, fill_in)) return 2;
    return write(1, "text", 4) >= 0;
}
"""


def test_a_library_that_is_being_loaded_survives_the_redirection_of_imports(compile_c):
    shared = ("-shared", "-fPIC", "-Wl,-z,lazy")
    early = compile_c(EARLY, *shared, name="libearly.so")
    late = compile_c(LATE, *shared, early, name="liblate.so")
    flags = (f"-I{SHIMS}", SHIMS / "redirect/redirect.c", "-rdynamic", "-ldl")
    program = compile_c(LOADS_WHILE_REDIRECTING, *flags)
    done = subprocess.run([program, late], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "late\nredirected late\n")


def test_a_log_does_not_take_the_place_of_a_closed_standard_stream(compile_c):
    program = compile_c(WRITES_TO_CLOSED_OUTPUT, f"-I{SHIMS}", SHIMS / "log/shared_file.c")
    assert subprocess.run([program]).returncode == 0

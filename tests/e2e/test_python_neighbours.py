"""Python's shim leaves other programs as they are, and says where it cannot get in."""

import os
import subprocess

import pytest

from support import needs, python
from support.processes import compile_into
from support.python import stacks, under
from support.users import public_folder, unprivileged

pytestmark = pytest.mark.slow
BUSY = "import time\ndef {0}():\n while time.process_time() < 0.4: sum(range(1000))\n{0}()"
# It prints who it is, what it does with signals, and whether anything of ours is in its memory.
OBSERVER = r"""
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(void) {
    char line[512];
    sigset_t set;
    sigemptyset(&set), sigaddset(&set, SIGURG), sigprocmask(SIG_BLOCK, &set, NULL);
    for (volatile int i = 0; i < 30000000; i++) continue;
    sigpending(&set);
    printf("user %d, signalled %d\n", geteuid(), sigismember(&set, SIGURG));
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        if (strstr(line, "cardprof_python") || strstr(line, "cardprof-python")) puts(line);
    return fclose(maps);
}
"""
# An exit through the 32-bit system call needs no 32-bit C library.
OF_32_BITS = """
void _start(void) {
    for (volatile int i = 0; i < 30000000; i++) continue;
    __asm__ volatile("int $0x80" : : "a"(1), "b"(7));
}
"""
EMBEDDER = r"""
#include <Python.h>
int main(int count, char **words) {
    Py_IgnoreEnvironmentFlag = count > 2;
    Py_Initialize();
    return PyRun_SimpleString(words[1]) | Py_FinalizeEx();
}
"""


def from_python(program):
    """Returns a command in which a Python that is being sampled replaces itself by the program."""
    code = "import os, sys\nsum(range(5000000))\nos.execv(sys.argv[1], sys.argv[1:])"
    return python.interpreter(), "-c", code, program


@pytest.mark.parametrize("flag", ["-static", "-fsanitize=address", "-fsanitize=undefined"])
def test_static_and_sanitized_programs_run_as_before(cardprof, compile_c, flag):
    result = cardprof.record("-q", "--", *from_python(compile_c(OBSERVER, flag)))
    assert result.process.stdout == f"user {os.geteuid()}, signalled 0\n"


def test_a_32_bit_program_runs_as_before(cardprof, compile_c):
    needs.machine("x86_64")
    program = compile_c(OF_32_BITS, "-m32", "-nostdlib", "-static")
    try:
        subprocess.run([program])
    except OSError:
        pytest.skip("needs a Linux that runs 32-bit programs")
    cardprof.record("-q", "--", *from_python(program), status=7)


def test_a_set_user_id_program_runs_as_before():
    needs.root()
    with public_folder() as folder:
        program = compile_into(folder, OBSERVER)
        os.chown(program, 65533, 65533)
        program.chmod(0o4755)
        cardprof = unprivileged(folder)
        alone = subprocess.check_output([*cardprof.prefix, program], text=True)
        assert cardprof.record("-q", "--", *from_python(program)).process.stdout == alone


@pytest.mark.parametrize("sees_the_shim", [True, False])
def test_python_in_a_container_runs_as_before(cardprof, sees_the_shim):
    needs.root()
    hide = "" if sees_the_shim else 'mount -t tmpfs none "${PYTHONPATH%%:*}" && '
    container = ("unshare", "--pid", "--net", "--mount-proc", "--kill-child")
    code = BUSY.format("busy") + "\nprint('done')"
    script = ("sh", "-c", hide + 'exec "$0" -c "$1"', python.interpreter(), code)
    result = cardprof.record("-q", "--", *container, *script)
    assert result.process.stdout == "done\n"
    assert (under(stacks(result), "busy") > 100) == sees_the_shim
    assert ("in a container" in result.notes("report")) != sees_the_shim


@pytest.mark.runtimes
def test_an_embedded_interpreter_gets_its_frames_or_a_reason(cardprof, compile_c):
    libraries = needs.fetched("python3.12") / "lib"
    flags = (f"-I{python.headers('3.12')}", f"-L{libraries}", f"-Wl,-rpath,{libraries}")
    command = (compile_c(EMBEDDER, "-w", *flags, "-lpython3.12"), BUSY.format("busy"))
    assert under(stacks(cardprof.record("--", *command)), "main", "<module>", "busy") > 100
    result = cardprof.record("--", *command, "ignoring the environment")
    assert "an embedded interpreter that ignores the environment" in result.notes("report")


# Its frames lie on many pages, and each call through `map` takes native stack too.
SANDBOXED = """
import ctypes, sys, time
ctypes.CDLL(sys.argv[1])
def busy():
    end = time.process_time() + 0.3
    while time.process_time() < end: sum(range(20000))
def level(depth):
    return list(map(level, [depth - 1])) if depth else busy()
def shallow(): level(3)
def deep(): level(450)
shallow(), deep()
"""


def test_a_seccomp_filter_that_kills_leaves_the_program_and_its_frames(cardprof, compile_c):
    sandbox = compile_c("kill_on_process_vm.c", "-shared", "-fPIC")
    found = stacks(cardprof.record("--", python.interpreter(), "-c", SANDBOXED, sandbox))
    assert under(found, "shallow", "level", "busy") > 100
    assert under(found, "deep", "level", "busy") > 100

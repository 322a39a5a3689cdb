"""A program inherits exactly what its caller arranged, and none of that disturbs cardprof."""

import os
import signal
import subprocess
import sys

import pytest

from support.services import Agent

# It writes all that it has inherited to the file `inherited`.
REPORTER = r"""
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
int main(void) {
    static char descriptors[1 << 16], line[4096];
    struct stat file;
    for (int number = 0; number < 1024; number++)
        if (!fstat(number, &file))
            sprintf(strchr(descriptors, 0), "fd %d: %o %x\n", number, file.st_mode & S_IFMT,
                    fcntl(number, F_GETFL));
    FILE *out = fopen("inherited", "w"), *in = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, in))
        if (strstr(line, "SigIgn") || strstr(line, "SigBlk") || strstr(line, "Umask"))
            fputs(line, out);
    for (in = fopen("/proc/self/limits", "r"); fgets(line, sizeof line, in);) fputs(line, out);
    for (char **variable = environ; *variable; variable++) fprintf(out, "%s\n", *variable);
    fputs(descriptors, out);
    return 7;
}"""
UNUSUAL = """
import os, resource, signal
for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGHUP, signal.SIGUSR2, signal.SIGRTMIN + 3):
    signal.signal(number, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGUSR1])
os.umask(0o027)
resource.setrlimit(resource.RLIMIT_NOFILE, (333, 4000))
os.dup2(os.open("/dev/zero", os.O_RDONLY), 17)
os.close(0)
"""
USUAL = """
import os, signal
for number in (signal.SIGPIPE, signal.SIGXFSZ):
    signal.signal(number, signal.SIG_DFL)
"""
EXEC = "import sys; os.environ.pop('LC_CTYPE', None); os.execv(sys.argv[1], sys.argv[1:])"


@pytest.fixture
def reporter(compile_c):
    return compile_c(REPORTER, name="reporter")


@pytest.fixture
def python_variables(tmp_path):
    """Each would break a Python of cardprof's, or make it write something."""
    (modules := tmp_path / "modules").mkdir()
    for name in ("yaml", "grpc", "click", "pickle", "sitecustomize"):
        (modules / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    switches = ("INSPECT", "VERBOSE", "OPTIMIZE", "SAFEPATH", "PERFSUPPORT", "PROFILEIMPORTTIME")
    return {f"PYTHON{switch}": "1" for switch in switches} | {
        "PYTHONPATH": str(modules),
        "PYTHONHOME": "/nowhere",
        "PYTHONSTARTUP": str(modules / "yaml.py"),
        "PYTHONWARNINGS": "nonsense",
        "PYTHONHASHSEED": "nonsense",
    }


def inherited(cardprof, script, *command):
    """Returns the exit status of a Python script, and what the reporter has written under it."""
    done = subprocess.run(
        [sys.executable, "-I", "-c", script, *map(str, command)],
        env=cardprof.env, cwd=cardprof.folder, stdin=subprocess.DEVNULL, capture_output=True,
    )  # fmt: skip
    assert (done.stdout, done.stderr) == (b"", b"")
    report = cardprof.folder / "inherited"
    lines = report.read_text().splitlines()
    report.unlink()
    return done.returncode, lines


@pytest.mark.parametrize("is_host_command", [False, True], ids=["launched", "while"])
@pytest.mark.parametrize("setup", [USUAL, UNUSUAL], ids=["usual", "unusual"])
def test_a_command_inherits_as_it_does_alone(
    cardprof, spawn, reporter, python_variables, setup, is_host_command
):
    cardprof.env = {k: v for k, v in cardprof.env.items() if not k.startswith(("LANG", "LC_"))}
    cardprof.env |= python_variables
    flags = ("--pid", spawn(["sleep", 600]).pid, "--while") if is_host_command else ("--no-inject",)
    record = (cardprof.bin / "cardprof", "record", "-q", *flags, "--")
    alone = inherited(cardprof, setup + EXEC, reporter)
    assert alone[0] == 7
    assert inherited(cardprof, setup + EXEC, *record, reporter) == alone


def test_the_api_gives_a_program_what_subprocess_does(cardprof, reporter, python_variables):
    setup = UNUSUAL + f"os.environ.update({python_variables!r}); import cardprof, subprocess\n"
    alone = inherited(cardprof, setup + "subprocess.run(['./reporter'], close_fds=False, cwd='.')")
    call = "os._exit(cardprof.record(['./reporter'], no_inject=True).exit_status)"
    assert inherited(cardprof, setup + call) == (7, alone[1])


def test_an_agent_keeps_its_own_signals_and_passes_python_variables_on(
    cardprof, spawn, reporter, python_variables
):
    assignments = [f"{name}={value}" for name, value in python_variables.items()]
    Agent(
        cardprof, spawn, prefix=("env", "--ignore-signal=CHLD,INT", "--block-signal", *assignments)
    )
    cardprof.record("--card", "card", "--no-inject", "--", reporter, status=7)
    lines = (cardprof.folder / "inherited").read_text().splitlines()
    assert {*assignments, f"SigIgn:\t{0:016}", f"SigBlk:\t{0:016}"} <= set(lines)
    assert not [line for line in lines if line.startswith(("CARDPROF_ADDED", "CARDPROF_HIDDEN"))]


def test_python_variables_do_not_disturb_the_reading_of_lines(
    cardprof, compile_c, python_variables
):
    cardprof.env |= python_variables
    result = cardprof.record("-q", "--", compile_c("three_to_one.c"), 50)
    done = cardprof.run("report", result.path, "--group-by", "line")
    assert "three_to_one.c" in done.stdout
    assert done.stderr == result.process.stderr == ""


def test_closed_streams_stay_closed_and_do_not_change_the_status(cardprof, reporter):
    setup = "import os; os.closerange(0, 3)\n"
    record = (cardprof.bin / "cardprof", "record", "--no-inject", "--")
    alone = inherited(cardprof, setup + EXEC, reporter)
    assert inherited(cardprof, setup + EXEC, *record, reporter) == alone


def test_the_quit_key_is_for_the_program(cardprof):
    script = "trap 'exit 5' QUIT; echo; while sleep 0.05 || true; do :; done"
    cardprof.prefix = ("env", "--default-signal=QUIT", "prlimit", "--core=0")
    process = cardprof.start("record", "-q", "--", "sh", "-c", script, start_new_session=True)
    process.stdout.readline()
    os.killpg(process.pid, signal.SIGQUIT)
    process.communicate()
    assert process.returncode == 5

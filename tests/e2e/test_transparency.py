"""Other people's programs do under `record` exactly what they do alone.

Each runs twice in the same fresh folders. Its exit status, its output and the files that it leaves
must be the same. The one stated exception is the line in which Java echoes JAVA_TOOL_OPTIONS.
"""

import hashlib
import re
import shutil
import subprocess
from typing import NamedTuple

import pytest

from support import needs, opencl
from support.product import Recording

pytestmark = pytest.mark.runtimes


class Outcome(NamedTuple):
    status: int
    output: list[str]
    errors: list[str]
    files: dict[str, str]  # By path: a hash of the content, or nothing for a folder.


@pytest.fixture
def compare(cardprof, tmp_path):
    """Checks that a command has the same outcome both ways. Returns it, and the recording."""
    stage, caches = tmp_path / "stage", tmp_path / "caches"

    def run(command, variables):
        for folder in (stage, caches):
            shutil.rmtree(folder, ignore_errors=True)
        for name in ("work", "tmp", "home"):
            (stage / name).mkdir(parents=True)
        folders = {"TMPDIR": stage / "tmp", "HOME": stage / "home", "XDG_CACHE_HOME": caches}
        done = subprocess.run(
            command,
            cwd=stage / "work",
            env=cardprof.env | folders | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        files = {str(path.relative_to(stage)): fingerprint(path) for path in stage.rglob("*")}
        return Outcome(done.returncode, steady_lines(done.stdout), steady_lines(done.stderr), files)

    def compare(*command, env=None):
        path = cardprof.new_path()
        alone = run(["env", "--default-signal=INT,HUP", *command], env or {})
        recorded = run(cardprof.command("record", "-q", "-o", path, "--", *command), env or {})
        for part in Outcome._fields[::-1]:
            assert getattr(recorded, part) == getattr(alone, part), part
        return alone, Recording(cardprof, path)

    return compare


def fingerprint(path):
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def steady_lines(text):
    """Returns the lines without unittest's running time, and without Java's echo."""
    text = re.sub(r"(?m)^(Ran \d+ tests) in .*", r"\1", text)
    return [line for line in text.splitlines() if not line.startswith("Picked up JAVA_TOOL_OPT")]


CPYTHON_TESTS = {
    "signals": [
        "test_signal.PosixTests",
        "test_signal.WakeupFDTests",
        "test_signal.RaiseSignalTest",
        "test_signal.ItimerTest.test_itimer_prof",
        "test_signal.ItimerTest.test_itimer_virtual",
        "test_signal.PendingSignalsTests.test_sigpending_empty",
        "test_signal.PendingSignalsTests.test_pthread_sigmask",
        "test_signal.PendingSignalsTests.test_sigwaitinfo",
    ],
    "threads": [
        "test_threading.ExceptHookTests",
        "test_threading.TimerTests",
        "test_threading.InterruptMainTests",
        "test_threading.ThreadTests.test_enumerate_after_join",
        "test_threading.ThreadTests.test_main_thread_after_fork_from_nonmain_thread",
        "test_threading.ThreadJoinOnShutdown.test_2_join_in_forked_process",
    ],
    "subprocesses": [
        f"test_subprocess.POSIXProcessTestCase.test_{name}"
        for name in (
            *("close_fds", "pass_fds", "restore_signals", "start_new_session", "run_abort"),
            *("wait_when_sigchild_ignored", "terminate", "send_signal", "umask", "preexec"),
        )
    ],
    "recursion": [
        "test_sys.SysModuleTest.test_recursionlimit_recovery",
        "test_exceptions.ExceptionTests.test_recursion_in_except_handler",
        "test_threading.ThreadingExceptionTests.test_recursion_limit",
    ],
}


@pytest.mark.parametrize("version", ["3.11", "3.13"])
def test_cpythons_own_tests(compare, tmp_path, version):
    variables = {"PYTHONDONTWRITEBYTECODE": "1"}
    names = [f"test.{name}" for group in CPYTHON_TESTS.values() for name in group]
    if version == "3.11":
        python = needs.file("/usr/bin/python3.11")
        needs.file("/usr/lib/python3.11/test/test_signal.py")
    else:
        python = needs.fetched("python3.13") / "bin/python"
        names.append("test.test_call.TestRecursion")  # It fails with Python's perf trampolines.
        (tmp_path / "suite").mkdir()  # The rest of Debian's library would hide this Python's.
        (tmp_path / "suite/test").symlink_to(
            needs.fetched("python3.13-tests") / "usr/lib/python3.13/test"
        )
        variables["PYTHONPATH"] = tmp_path / "suite"
    alone, _ = compare(python, "-m", "unittest", "-v", *names, env=variables)
    assert alone.status == 0, "\n".join(alone.errors)
    assert sum(line.endswith("ok") for line in alone.errors) > 45


RUN_SEEDED = """
import numpy, runpy, sys
for example in sys.argv[1:]:
    numpy.random.seed(0)
    runpy.run_path(example, run_name="__main__")
"""


@pytest.mark.parametrize("runtime", ["pocl", "intel"])
def test_pyopencls_examples(compare, tmp_path, runtime):
    python, variables = opencl.runtime(runtime, tmp_path / "caches/pocl")
    folder = needs.fetched("examples") / "usr/share/doc/python-pyopencl-doc/examples"
    examples = [folder / f"{name}.py" for name in ("demo", "demo_array", "demo_elementwise", "svm")]
    alone, result = compare(python, "-c", RUN_SEEDED, *examples, env=variables)
    assert alone.status == 0, "\n".join(alone.errors)
    assert "sum" in {row["name"] for row in result.rows("kernels")}


def test_typescripts_compiler_started_by_npm(compare):
    folder = needs.fetched("typescript")
    source = folder / "node_modules/typescript/lib/_typingsInstaller.js"
    npm = (needs.tool("npm"), "exec", "--offline", "--logs-max=0", "--prefix", folder, "--")
    options = ("--allowJs", "--checkJs", "--declaration", "--lib", "es5", "--outDir", "out")
    alone, result = compare(*npm, "tsc", *options, source, env={"NO_UPDATE_NOTIFIER": "1"})
    assert alone.status == 2  # The source has type errors, which are the output to compare.
    assert "work/out/_typingsInstaller.js" in alone.files
    assert any("_tsc.js" in name for name in result.by())


def test_javac_on_a_demo_of_the_jdk(compare, tmp_path):
    demos = needs.fetched("examples") / "usr/share/doc/openjdk-17-jre-headless/demo"
    shutil.unpack_archive(demos / "jfc/Notepad/src.zip", tmp_path / "sources")
    sources = sorted((tmp_path / "sources").rglob("*.java"))
    alone, result = compare(needs.tool("javac"), "-Xlint:all", "-d", "classes", *sources)
    assert alone.status == 0
    assert "work/classes/Notepad.class" in alone.files
    assert any("com.sun.tools.javac" in name for name in result.by())
    assert sum(row["share"] for row in result.rows("why", "--module", "[Dynamic]")) <= 0.01

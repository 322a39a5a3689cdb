"""Real JIT runtimes are switched on automatically, and leave nothing behind."""

import os
import subprocess
from pathlib import Path

import pytest

from support import needs, opencl

pytestmark = pytest.mark.runtimes


@pytest.fixture
def record(cardprof, tmp_path):
    def record(*command, flags=(), env=None):
        (folder := tmp_path / "work").mkdir(exist_ok=True)
        result = cardprof.record(*flags, "--", *command, cwd=folder, env=env)
        assert not os.listdir(folder)
        for row in result.rows("report", "--group-by", "process"):
            assert not Path(f"/tmp/perf-{row['pid']}.map").exists()
        return result

    return record


def named_share(result, word):
    """Checks that 99% of run-time code is named. Returns the share with `word` on its stack."""
    selection = ("--module", "[Dynamic]")
    assert sum(result.by("function", *selection, measure="samples").values()) > 20
    assert sum(row["share"] for row in result.rows("why", *selection)) <= 0.01
    return max(row["total_share"] for row in result.rows() if word in row["function"])


def test_node(record):
    script = (
        "function churn(n) { let x = 0; for (let i = 0; i < n; i++) x = (x * 31 + i) % 1009; "
        "return x }\nwhile (process.cpuUsage().user < 1.2e6) churn(1e6)"
    )
    result = record(needs.tool("node"), "-e", script)
    assert named_share(result, "churn") > 0.6
    assert result.rows("report", "--group-by", "line")[0]["line"] == 1


PYTHON = """
import os, time
def tiny(): pass
def churn():
    while time.process_time() < 1: [*map(lambda _: tiny(), range(10000))]
os.fork() and os.wait()
churn()
"""


@pytest.mark.parametrize(
    ("version", "flags", "variables"),
    [("3.12", (), {"PYTHONPERFSUPPORT": "1"}), ("3.13", ("-X", "perf"), {})],
)
def test_a_user_who_asks_python_for_a_perf_map_gets_names_and_keeps_it(
    cardprof, version, flags, variables
):
    python = needs.fetched(f"python{version}") / "bin/python"
    options = ("-F", 5000, "--no-python-frames")  # Python's frames would stand in for these names.
    result = cardprof.record(*options, "--", python, *flags, "-c", PYTHON, env=variables)
    processes = result.rows("report", "--group-by", "process")
    for row in processes:
        Path(f"/tmp/perf-{row['pid']}.map").unlink()
    assert len(processes) == 2
    assert named_share(result, "py::churn.<locals>.<lambda>") > 0


@pytest.mark.parametrize("version", ["3.12", "3.13"])
def test_python_recurses_as_deep_as_it_does_alone(record, version):
    python = needs.fetched(f"python{version}") / "bin/python"
    script = "def depth(n): return n and 1 + depth(n - 1)\nprint(depth(900))"
    assert record(python, "-c", script).process.stdout == "900\n"


def test_pythons_jitdump_carries_unwind_tables(cardprof):
    python = needs.fetched("python3.13") / "bin/python"
    flags = ("--call-graph", "dwarf", "--env", "PYTHON_PERF_JIT_SUPPORT=1")
    result = cardprof.record(
        *flags, "--", python, "-c", PYTHON.replace("os.fork() and os.wait()", "print(os.getpid())")
    )
    Path(f"/tmp/jit-{result.process.stdout.strip()}.dump").unlink()
    totals = result.by(measure="total_share")
    assert totals["py::churn:<string>"] > 0.9
    assert totals["py::<module>:<string>"] > 0.9


def test_java(record, tmp_path):
    (source := tmp_path / "Churn.java").write_text("""class Churn {
        static long churn(long x) {
            for (int i = 0; i < 1000000; i++) x = (x * 31 + i) % 1009;
            return x;
        }
        public static void main(String[] a) {
            long x = 0;
            for (int i = 0; i < 400; i++) x = churn(x);
        }
    }""")
    assert named_share(record(needs.tool("java"), source), "Churn.") > 0.2


def test_numba(record):
    script = """
import numba
@numba.njit
def churn(n):
    x = 0
    for i in range(n): x = (x * 31 + i) % 1009
    return x
churn(200_000_000)"""
    assert named_share(record(needs.fetched("intel") / "bin/python", "-c", script), "churn") > 0.15


@pytest.mark.parametrize("way", ["collector", "6", "14"])
def test_onednn(cardprof, compile_c, tmp_path, way):
    needs.machine("x86_64")
    program = compile_c("onednn.cpp", "-ldnnl", compiler="c++")
    env = {"OMP_NUM_THREADS": "1", "JITDUMPDIR": str(tmp_path)}
    env |= {} if way == "collector" else {"ONEDNN_JIT_PROFILE": way}
    result = cardprof.record("--", program, env=env)
    Path(f"/tmp/perf-{result.rows('report', '--group-by', 'process')[0]['pid']}.map").unlink(
        missing_ok=True
    )
    assert named_share(result, "gemm") > 0.5
    assert "clock" not in result.notes().replace("cpu-clock", "")


def test_sycl(record, tmp_path):
    python, env = opencl.runtime("intel", tmp_path)
    script = (
        "import dpctl.tensor as t\nx = t.ones(1 << 22, dtype='f4')\nfor _ in range(150): "
        "t.multiply(x, x, out=x).sycl_queue.wait()"
    )
    result = record(python, "-c", script, env=env)
    assert named_share(result, "dpctl::tensor::kernels::multiply") > 0.02
    assert not [
        name
        for name in result.by("function", "--module", "[Dynamic]")
        if "_Z" in name or "typeinfo" in name
    ]


def test_why_names_the_switch_of_a_runtime_that_was_not_switched_on(record):
    script = (
        "while (process.cpuUsage().user < 4e5) for (let i = 0, x = 0; i < 1e6; i++) x = (x * 31 "
        "+ i) % 1009"
    )
    result = record(needs.tool("node"), "-e", script, flags=["--no-inject"])
    (row,) = result.rows("why", "--module", "[Dynamic]")
    assert "NODE_OPTIONS=--perf-prof" in row["fix"]


# Most of its time is in V8's built-in functions.
IN_BUILTINS = """
console.log("ready");
const numbers = Array.from({ length: 1e4 }, (_, n) => (n * 7919) % 10007);
while (process.cpuUsage().user < 3e6) [...numbers].sort((a, b) => a - b);
"""


@pytest.mark.parametrize("attaches", [False, True])
def test_nodes_second_copy_of_its_builtins_has_names(cardprof, spawn, attaches):
    command = [needs.tool("node"), "--use-largepages=silent", "-e", IN_BUILTINS]
    if attaches:
        (node := spawn(command, stdout=subprocess.PIPE)).stdout.readline()
    result = cardprof.record(*(("--pid", node.pid) if attaches else ("--", *command)))
    shares = result.by()
    # Compiled code calls these in the copy, and not in the first place.
    assert sum(shares[name] for name in shares if name.startswith("Builtins_Call")) > 0.05

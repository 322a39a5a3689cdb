"""The C that reads what others wrote, under the address and behaviour sanitizers.

To fuzz for longer, build a file of tests/programs/fuzz as the last test does, and run it.
"""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from support import needs
from support.binaries import tool
from support.perf import perf
from support.processes import compile_into

pytestmark = pytest.mark.slow

CHECKS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
STARTS = {"opencl_source": b'-I "a b" -Ic\0# include "a.h"\n#include <b.h>\0#include "c/d.h"'}


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    sources = needs.ROOT.glob("src/cardprof/*/*/c/*.c")
    flags = (f"-I{needs.ROOT}/src/cardprof/results/decode/c", "-shared", "-fPIC", *CHECKS)
    return compile_into(tmp_path_factory.mktemp("decoder"), "", *sources, *flags, name="decoder.so")


def fuzzed(folder, script, *arguments):
    """Runs a script that loads the decoder, and returns each seed with its count of samples."""
    runtime = tool("cc", "-print-file-name=libasan.so").strip()
    runtime += " " + tool("c++", "-print-file-name=libstdc++.so").strip()
    env = {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
    }
    done = subprocess.run(
        [sys.executable, needs.PROGRAMS / script, *map(str, arguments)],
        env=os.environ | env | {"PYTHONPATH": str(needs.ROOT / "tests")},
        cwd=folder, capture_output=True, text=True,
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    return [tuple(map(int, line.split())) for line in done.stdout.splitlines()]


def test_no_recording_makes_the_decoder_misbehave(compile_c, decoder, tmp_path):
    program = compile_c("deep.c", "-O2", "-fomit-frame-pointer")
    styles = {
        "fp": "-g -e {page-faults,task-clock}:S -s",
        "dwarf": "--call-graph dwarf,512",
        "zstd": "-g -z",
    }
    for name, options in styles.items():
        perf(
            tmp_path,
            "record",
            "-q",
            "-e",
            "cpu-clock:u",
            "--all-user",
            "-F",
            300,
            *options.split(),
            "-o",
            name,
            program,
        )

    counts = fuzzed(tmp_path, "fuzz_import.py", decoder, tmp_path, *styles)
    assert len(counts) == 180
    assert all(samples > 100 for seed, samples in counts if seed == 0)
    assert sum(samples > 0 for _, samples in counts) > 60  # Most damage must reach the decoder.


def test_no_card_makes_the_decoder_misbehave(cardprof, decoder, tmp_path):
    script = "import time\nfor _ in range(20): str(list(range(100_000))), time.sleep(0.005)"
    result = cardprof.record("--waits", "--", sys.executable, "-c", script)
    (_, whole), *damaged = fuzzed(tmp_path, "fuzz_result.py", decoder, 15, result.path)
    assert whole > 30 and len(damaged) == 14
    assert any(0 < samples < whole for _, samples in damaged)


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        ("elf_files", 20_000),
        ("nvtx_schemas", 50_000),
        ("opencl_source", 30_000),
        ("python_objects", 10_000),
        ("samples", 2000),
        ("waits", 5000),
    ],
)
def test_no_program_makes_the_shims_or_the_agent_misbehave(compile_c, tmp_path, name, runs):
    flags = ("-O1", "-D_GNU_SOURCE", f"-I{needs.ROOT}/agent/shims", "-fsanitize=fuzzer", *CHECKS)
    fuzzer = compile_c(f"fuzz/{name}.c", *flags, compiler=needs.tool("clang-15"), name=name)
    (corpus := tmp_path / "corpus").mkdir()
    if name == "elf_files":
        flags = ("-no-pie", "-nostdlib", "-Wl,-n,-e,main", "-g0")
        start = Path(compile_c("char v[24]; int main(void) { return *v; }", *flags)).read_bytes()
    else:
        start = STARTS.get(name) or random.Random(0).randbytes(2000)
    (corpus / "start").write_bytes(b"\0" + start)
    options = ("-seed=1", f"-runs={runs}", "-len_control=0", "-max_len=4096", "-detect_leaks=0")
    done = subprocess.run([fuzzer, *options, corpus], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-4000:]

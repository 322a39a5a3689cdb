"""The C that reads samples, under the address and behaviour sanitizers, on damaged recordings."""

import os
import subprocess
import sys

import pytest

from support import needs
from support.binaries import tool
from support.perf import perf

pytestmark = pytest.mark.slow


def test_no_recording_makes_the_decoder_misbehave(compile_c, tmp_path):
    checks = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all")
    sources = needs.ROOT.glob("src/cardprof/*/*/c/*.c")
    headers = f"-I{needs.ROOT}/src/cardprof/results/decode/c"
    decoder = compile_c("", *sources, headers, "-shared", "-fPIC", *checks, name="decoder.so")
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

    runtime = tool("cc", "-print-file-name=libasan.so").strip()
    runtime += " " + tool("c++", "-print-file-name=libstdc++.so").strip()
    env = {
        "LD_PRELOAD": runtime,
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
        "PYTHONMALLOC": "malloc",
    }
    done = subprocess.run(
        [sys.executable, needs.PROGRAMS / "fuzz_import.py", decoder, tmp_path, *styles],
        env=os.environ | env | {"PYTHONPATH": str(needs.ROOT / "tests")},
        cwd=tmp_path, capture_output=True, text=True,
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    counts = [tuple(map(int, line.split())) for line in done.stdout.splitlines()]
    assert len(counts) == 180
    assert all(samples > 100 for seed, samples in counts if seed == 0)
    assert sum(samples > 0 for _, samples in counts) > 60  # Most damage must reach the decoder.

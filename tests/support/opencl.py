"""The OpenCL runtimes that the tests run kernels on."""

import functools
import os
import re
import subprocess
import sys

from support import needs

THREE_TO_ONE, GAUSSIAN = (
    needs.ROOT / f"examples/{name}.py" for name in ("three_to_one", "gaussian")
)


@functools.cache
def _has_pocl():
    listing = "import pyopencl; print(pyopencl.get_platforms())"
    done = subprocess.run([sys.executable, "-c", listing], capture_output=True, text=True)
    return "Portable Computing Language" in done.stdout


def runtime(name, cache):
    """A Python that has pyopencl, and the variables that choose the runtime. None profiles."""
    variables = {
        "PYOPENCL_NO_CACHE": "1",
        "POCL_CACHE_DIR": str(cache),
        "OPENBLAS_NUM_THREADS": "1",
    }
    if name == "intel":
        needs.machine("x86_64")
        folder = needs.fetched("intel")
        icd = str(folder / "lib/libintelocl.so")
        chosen = {"OCL_ICD_VENDORS": icd, "OCL_ICD_FILENAMES": icd, "PYOPENCL_CTX": "intel"}
        return folder / "bin/python", variables | chosen | {"LD_LIBRARY_PATH": str(folder / "lib")}
    if os.uname().machine != "x86_64" and not _has_pocl():  # There, pip has installed it.
        needs.missing("PoCL, such as Debian's pocl-opencl-icd")
    return sys.executable, variables | {"POCL_KERNEL_CACHE": str(int(name == "pocl"))}


def assert_kernels_named(result, *names):
    shares = result.by("function", "--module", "[Dynamic]")
    assert sum(shares[name] for name in names) >= 0.99, shares
    assert result.by("category")["kernels"] > 0.05
    # Kernel samples may not hide under another module either.
    assert not [
        row for row in result.rows() if "pocl_kernel" in row["function"] and row["share"] > 0.002
    ]
    return shares


def assert_agrees_with_event_times(result):
    shares = assert_kernels_named(result, "heavy", "light")
    reported = float(re.search(r"heavy: .* ([\d.]+)%", result.process.stdout)[1]) / 100
    assert abs(shares["heavy"] - 0.75) <= 0.03, shares
    # Event times include waits for a core, and stray from 75% five times as far as samples do.
    assert abs(shares["heavy"] - reported) <= 0.06, (shares, reported)

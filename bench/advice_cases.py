"""The programs of advice.py, and the change that follows the advice on each."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

_TOOLS = Path(os.environ.get("CARDPROF_TEST_TOOLS", "/var/tmp/cardprof-test-tools"))
_PYOPENCL = _TOOLS / "examples/usr/share/doc/python-pyopencl-doc/examples"
_MPICH = _TOOLS / "mpich-examples/usr/share/doc/mpich/examples"
_ICD = _TOOLS / "intel/lib/libintelocl.so"
_CACHES = "XDG_CACHE_HOME={folder} OPENBLAS_NUM_THREADS=1 PYOPENCL_CTX=0"
_POCL = {"command": f"{sys.executable} {{source}}", "variables": _CACHES}
INTEL_VARIABLES = dict.fromkeys(("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES"), str(_ICD))
INTEL_VARIABLES["LD_LIBRARY_PATH"] = str(_ICD.parent)
_INTEL = {
    "command": f"{_TOOLS}/intel/bin/python {{source}}",
    "variables": " ".join([_CACHES, *map("=".join, INTEL_VARIABLES.items())]),
}
_RANKS = 2 * len(os.sched_getaffinity(0))
_MPIRUN = (
    "mpirun --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader "
    "--mca oob_tcp_if_include lo"
)


@dataclass
class Version:
    arguments: str = ""
    variables: str = ""
    # Regular expressions, and what replaces them in the source.
    edits: dict[str, str] = field(default_factory=dict)
    compiler: str = ""


@dataclass
class Case:
    rule: str
    words: str  # Of the advice that is followed.
    program: str
    change: str
    before: Version
    after: Version
    command: str
    variables: str = ""
    source: Path | None = None
    # For both versions. They set the size, or drop pictures.
    edits: dict[str, str] = field(default_factory=dict)
    measure: Literal["CPU time", "elapsed time"] = "CPU time"


_PI = {"source": _PYOPENCL / "pi-monte-carlo.py"}
_MEDIAN = {
    "source": _PYOPENCL / "median-filter.py",
    "edits": {
        r"from imageio.*|imsave\(.*|img = np.mean.*": "",
        r"imread\(.*": "np.random.default_rng(0).integers(256, size=(2048, 2048)).astype('f')",
        r"\nprg.medianFilter": r"\nfor _ in range(20): prg.medianFilter",
    },
}
_SWAPPED_IDS = Version(edits={r"get_global_id\((\d)\)": r"get_global_id(1 - \1)"})
_MANDELBROT = {
    "source": _PYOPENCL / "demo_mandelbrot.py",
    "edits": {
        r"from PIL import Image\n": "",
        r"maxiter=30": "maxiter=2000",
        r"(?s)try:\s+import tkinter.*": "test.draw(-2.13, 0.77, -1.3, 1.3)",
    },
}
_BLACK_HOLE = "-n -s 64 -o EachPixel"

CASES = {
    "one-group": Case(
        "too-few-work-groups",
        "local size of 128",
        "pyopencl's pi-monte-carlo on Intel's runtime, in one group of 1,024",
        "groups of 128",
        Version("-i 3000000000 -b 1 -f 1024"),
        Version("-i 3000000000 -b 8 -f 128"),
        measure="elapsed time",
        **_PI,
        **_INTEL,
    ),
    "few-items": Case(
        "too-few-work-groups",
        "global size",
        "pyopencl's pi-monte-carlo on Intel's runtime, in one group of 8",
        "8 groups of 128",
        Version("-i 3000000000 -b 1 -f 8"),
        Version("-i 3000000000 -b 8 -f 128"),
        measure="elapsed time",
        **_PI,
        **_INTEL,
    ),
    "local-size": Case(
        "not-vectorised",
        "local size",
        "pyopencl's pi-monte-carlo on Intel's runtime, in groups of 4",
        "groups of 128",
        Version("-i 1000000000 -b 256 -f 4"),
        Version("-i 1000000000 -b 8 -f 128"),
        **_PI,
        **_INTEL,
    ),
    "local-size-pocl": Case(
        "not-vectorised",
        "local size",
        "pyopencl's pi-monte-carlo on PoCL, in groups of 4",
        "groups of 8",
        Version("-i 500000000 -b 256 -f 4"),
        Version("-i 500000000 -b 128 -f 8"),
        **_PI,
        **_POCL,
    ),
    "stride": Case(
        "not-vectorised",
        "Swap",
        "pyopencl's median-filter on PoCL",
        "swap the two ids",
        Version(),
        _SWAPPED_IDS,
        **_MEDIAN,
        **_POCL,
    ),
    "gathers": Case(
        "gather-scatter",
        "Swap",
        "pyopencl's median-filter on Intel's runtime",
        "swap the two ids",
        Version(),
        _SWAPPED_IDS,
        **_MEDIAN,
        **_INTEL,
    ),
    "scalar-sum": Case(
        "not-vectorised",
        "-ffast-math",
        "MPICH's cpi",
        "a constant step, and -O3 -march=native -ffast-math",
        Version(compiler="mpicc -g -O2"),
        Version(
            edits={
                r"i = myid \+ 1; i <= n; i \+= numprocs": "i = myid * (n / numprocs) + 1; "
                "i <= (myid + 1) * (n / numprocs); i++"
            },
            compiler="mpicc -g -O3 -march=native -ffast-math",
        ),
        f"{_MPIRUN} -n 1 {{folder}}/program",
        source=_MPICH / "cpi.c",
        edits={r"n = 10000;": "n = 1000000000;"},
    ),
    "powers": Case(
        "heavy-math",
        "Multiply instead",
        "pyopencl's black-hole-accretion on PoCL",
        "multiply instead of pow(u,2)",
        Version(_BLACK_HOLE),
        Version(_BLACK_HOLE, edits={r"pow\(u,2\)": "u*u"}),
        source=_PYOPENCL / "black-hole-accretion.py",
        **_POCL,
    ),
    "relaxed": Case(
        "heavy-math",
        "relaxed-math",
        "pyopencl's black-hole-accretion on PoCL",
        "-cl-fast-relaxed-math",
        Version(_BLACK_HOLE),
        Version(_BLACK_HOLE, edits={"options=BuildOptions": r"\g<0> + ' -cl-fast-relaxed-math'"}),
        source=_PYOPENCL / "black-hole-accretion.py",
        **_POCL,
    ),
    "relaxed-intel": Case(
        "heavy-math",
        "relaxed-math",
        "pyopencl's black-hole-accretion on Intel's runtime",
        "-cl-fast-relaxed-math",
        Version(f"{_BLACK_HOLE} -s 256"),
        Version(
            f"{_BLACK_HOLE} -s 256",
            edits={"options=BuildOptions": r"\g<0> + ' -cl-fast-relaxed-math'"},
        ),
        source=_PYOPENCL / "black-hole-accretion.py",
        **_INTEL,
    ),
    "divisions": Case(
        "heavy-math",
        "native_",
        "pyopencl's n-body on Intel's runtime",
        "native_rsqrt",
        Version("-n 8192 -i 4"),
        Version(
            "-n 8192 -i 4",
            edits={r"return\(sqrt\(": "return(native_rsqrt(", r"\)/\(MYFLOAT\)\(r\*r": ")*(r*r"},
        ),
        source=_PYOPENCL / "n-body.py",
        **_INTEL,
    ),
    "mandelbrot": Case(
        "masked-execution",
        "sort",
        "pyopencl's demo_mandelbrot on Intel's runtime",
        "sort the points by the rounds that a short run gives them",
        Version(),
        Version(
            edits={
                r"\n( +)start_main =": r"\n\1q = q[calc_fractal(q, 50).argsort(kind='stable')]\g<0>"
            }
        ),
        **_MANDELBROT,
        **_INTEL,
    ),
    "tiny-launches": Case(
        "scheduler-overhead",
        "Do more",
        "pyopencl's pi-monte-carlo on PoCL, in 10,000 launches",
        "100 launches, each 100 times as long",
        Version("-i 10240 -r 10000"),
        Version("-i 1024000 -r 100"),
        **_PI,
        **_POCL,
    ),
    "serial": Case(
        "low-utilisation",
        "Share this work",
        "xz",
        "-T0",
        Version("-T1"),
        Version("-T0"),
        "xz -2 --block-size=512KiB -k -f {source}",
        source=Path("/var/lib/dpkg/status"),
        edits={r"(?s).+": r"\g<0>" * 16},
        measure="elapsed time",
    ),
    "rebuilds": Case(
        "build-in-loop",
        "once",
        "pyopencl's transpose on PoCL",
        "keep the built kernel",
        Version(),
        Version(
            edits={
                r"\nclass NaiveTranspose:": r"\nimport functools\g<0>",
                r" cls\(ctx\)\(": " built(cls, ctx)(",
                r"\ndef check_": r"\nbuilt = functools.cache(lambda cls, ctx: cls(ctx))\g<0>",
            }
        ),
        source=_PYOPENCL / "transpose.py",
        edits={
            r"\nbenchmark_transpose\(\)": "",
            r"arange\(10, 13, 0.125\):": "arange(8, 10, 0.25):",
        },
        **_POCL,
    ),
    "uncached-pocl": Case(
        "build-bound",
        "POCL_KERNEL_CACHE",
        "pyopencl's black-hole-accretion, at its smallest, on PoCL without its cache",
        "leave the cache on",
        Version("-n -s 8", "POCL_KERNEL_CACHE=0"),
        Version("-n -s 8"),
        source=_PYOPENCL / "black-hole-accretion.py",
        **_POCL,
    ),
    "uncached-intel": Case(
        "build-bound",
        "binaries",
        "pyopencl's black-hole-accretion, at its smallest, on Intel's runtime",
        "let pyopencl keep the binaries",
        Version("-n -s 8", "PYOPENCL_NO_CACHE=1"),
        Version("-n -s 8"),
        source=_PYOPENCL / "black-hole-accretion.py",
        **_INTEL,
    ),
    "uncached-numba": Case(
        "build-bound",
        "cache=True",
        "numba's test of Black and Scholes' formula",
        "cache=True",
        Version(),
        Version(edits={"@njit": "@njit(cache=True)"}),
        f"{_TOOLS}/intel/bin/python {{source}}",
        source=next(_TOOLS.glob("intel/lib/*/site-packages/numba/tests/test_blackscholes.py")),
    ),
    "openmp": Case(
        "spin-waiting",
        "OMP_WAIT_POLICY",
        "the training of a small encoder layer of PyTorch's",
        "OMP_WAIT_POLICY=PASSIVE",
        Version(),
        Version(variables="OMP_WAIT_POLICY=PASSIVE"),
        f"{_TOOLS}/itt-clients/bin/python {{source}}",
        source=Path(__file__).resolve().parents[1] / "tests/programs/encoder_layer.py",
    ),
    "mpi": Case(
        "spin-waiting",
        "yield",
        "mpi4py's ring test, with more ranks than cores",
        "--mca mpi_yield_when_idle 1",
        Version(),
        Version(variables="OMPI_MCA_mpi_yield_when_idle=1"),
        f"{_MPIRUN} -H localhost:{_RANKS} /usr/bin/python3 -m mpi4py.bench ringtest -l 50",
    ),
}
# The cases above for three of these show only that the rule keeps silent.
WITHOUT_A_PROGRAM = ("masked-execution", "prefetch-cost")

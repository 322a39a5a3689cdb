"""Whether advice helps CLBlast's kernels on Intel's runtime. It needs `.ci/setup`, and AVX-512.

A launch of CLBlast's tuner is saved, and `sweep` times it before and after the change. Everything
runs on a card through a daemon. Elapsed times need a quiet machine.
"""

import os
import re
from pathlib import Path
from typing import Any, NamedTuple

from advice_cases import INTEL_VARIABLES
from measuring import CARDPROF, rows, run, scratch, through_daemon, verdict

_LEAST_GAIN = 1.1


class Case(NamedTuple):
    rule: str
    tuner: str
    kernel: str
    change: str
    before: str  # Flags of `sweep`, like the next.
    after: str
    edits: dict[str, str]  # Regular expressions, and what replaces them afterwards.


def _group(width: int, height: int) -> str:
    return f"-DWGS1={width} -DWGS2={height} --local={width}x{height}"


CASES = [
    Case(
        "gather-scatter",
        "xaxpy",
        "XaxpyFastest",
        "index with a size_t",
        "",
        "",
        {"const int id =": "const size_t id ="},
    ),
    Case(
        "scheduler-overhead",
        "xger",
        "Xger",
        "groups of 8x8, not 8x1",
        _group(8, 1),
        _group(8, 8),
        {},
    ),
    Case(
        "not-vectorised", "xger", "Xger", "groups of 64x8, not 8x8", _group(8, 8), _group(64, 8), {}
    ),
]


def timed(case: Case, source: str, flags: str, *more: str) -> Any:
    Path("edited.cl").write_text(source)
    words = ("--card=bench", "--source=edited.cl", *flags.split(), *more)
    (row,) = rows("sweep", case.kernel, case.kernel, *words)
    assert (row["status"], row["checked_against"]) == ("ok", "the saved launch")
    return row["median_ns"]


def measure(case: Case) -> None:
    if not Path(case.kernel).exists():
        tuner = (f"clblast_tuner_{case.tuner}", "-runs", 1)
        saving = ("--card=bench", "--save-launch", case.kernel, "-o", case.kernel)
        run(
            "sh", "-c", '"$@"; true', "-", CARDPROF, "record", "--duration=4", *saving, "--", *tuner
        )
        run(CARDPROF, "sweep", case.kernel, case.kernel, "--copy-source", f"{case.kernel}.cl")
    source = Path(f"{case.kernel}.cl").read_text()
    before_ns = timed(case, source, case.before, "-o", case.rule)
    is_advised = any(row["rule"] == case.rule for row in rows("advise", case.rule))
    for pattern, replacement in case.edits.items():
        source = re.sub(pattern, replacement, source)
    gain = before_ns / timed(case, source, case.after)
    verdict(
        f"{case.rule}; CLBlast's {case.kernel}; {case.change}",
        f"{gain:.2f} times; {'advised' if is_advised else 'not advised'}",
        is_advised == (gain >= _LEAST_GAIN),
        f"advised if a launch gains {_LEAST_GAIN} times",
    )


if __name__ == "__main__":
    os.environ.update(INTEL_VARIABLES)
    with scratch(), through_daemon():
        for each in CASES:
            measure(each)

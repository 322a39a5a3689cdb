"""perf, as a second opinion."""

import re
from collections import Counter

from support import needs
from support.binaries import tool


def perf(folder, *arguments, current=False):
    """Runs the system's perf, or the `current` one. Its cache of binaries goes into `folder`."""
    program = ["perf"]
    if current:  # It is from a later Debian, and so needs that one's C library.
        needs.machine("x86_64")
        root = needs.fetched("perf")
        libraries = root / "usr/lib/x86_64-linux-gnu"
        loader = libraries / "ld-linux-x86-64.so.2"
        program = [loader, "--library-path", libraries, root / "usr/bin/perf"]
    return tool(*program, "--buildid-dir", folder / "perf-cache", *arguments, cwd=folder)


def samples_by(folder, data, key, current=False):
    options = ("--no-children", "-F", f"sample,{key}")
    rows = _rows(_report(folder, data, *options, current=current), r"(\d+)")
    return sum((Counter({name: int(count)}) for count, name in rows), Counter())


def total_shares(folder, data, current=False):
    """Each function's share of the first event, with its callees'."""
    options = ("--children", "-F", "overhead_children,sym")
    rows = _rows(_report(folder, data, *options, current=current), r"([\d.]+)%")
    return Counter({name: float(percent) / 100 for percent, name in reversed(rows)})


def _report(folder, data, *options, current):
    usual = ("-f", "-i", data, "--stdio", "-g", "none", "-t", "\t")
    return perf(folder, "report", *usual, *options, current=current)


def _rows(report, figure):
    return re.findall(rf"^\s*{figure}\s*\t\s*(?:\[.\] )?(.*?)\s*$", report, re.M)

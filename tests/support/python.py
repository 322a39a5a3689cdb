"""The versions of CPython, and the stacks that their recordings have."""

from collections import Counter

import pytest

from support import needs
from support.results import export

PROGRAMS = needs.PROGRAMS / "python"
SYSTEM = "3.11"  # Debian's, which is static and stripped.
VERSIONS = ("3.9", "3.10", SYSTEM, "3.12", "3.13", "3.14")
# Only the system's version runs without the marker.
each_version = pytest.mark.parametrize(
    "version",
    [pytest.param(v, marks=() if v == SYSTEM else pytest.mark.runtimes) for v in VERSIONS],
)
OLDEST_AND_NEWEST = [pytest.param(v, marks=pytest.mark.runtimes) for v in ("3.9", "3.14")]


def interpreter(version=SYSTEM):
    if version == SYSTEM:
        return needs.file(f"/usr/bin/python{version}")
    return needs.fetched(f"python{version}") / "bin" / f"python{version}"


def headers(version):
    root = interpreter(version).parents[1]
    return needs.file(root / f"include/python{version}/Python.h").parent


def stacks(result, *arguments):
    """Returns the samples of each stack, which is a tuple of names with the outermost first."""
    found = Counter()
    for line in export(result, "folded", *arguments).read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        found[tuple(stack.split(";"))] += int(count)
    return found


def under(stacks, *names):
    """Returns the samples of the stacks that have these frames, in this order."""

    def has_them(stack):
        frames = iter(stack)
        return all(name in frames for name in names)

    return sum(count for stack, count in stacks.items() if has_them(stack))

"""perf, as a second opinion."""

import re
from collections import Counter

from support.binaries import tool


def perf(folder, *arguments):
    """Its cache of binaries goes into `folder`, not the user's home."""
    return tool("perf", "--buildid-dir", folder / "perf-cache", *arguments, cwd=folder)


def samples_by(folder, data, key):
    report = perf(
        folder,
        "report",
        "-f",
        "-i",
        data,
        "--stdio",
        "--no-children",
        "-g",
        "none",
        "-t",
        "\t",
        "-F",
        f"sample,{key}",
    )
    rows = re.findall(r"^\s*(\d+)\s*\t\s*(?:\[.\] )?(.*?)\s*$", report, re.M)
    return sum((Counter({name: int(count)}) for count, name in rows), Counter())

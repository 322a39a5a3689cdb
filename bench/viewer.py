"""How the viewer's answers to a zoom or filter grow, from a million samples to ten million.

viewer.py [FOLDER]. The first run records both results into FOLDER, which takes about twelve
minutes of CPU time and needs an OpenCL runtime. Later runs reuse them.
"""

import http.client
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any
from urllib.parse import urlsplit

from measuring import CARDPROF, HERE, peak_mb, run, scratch, verdict, with_frame_pointers

PROGRAMS = HERE.parent / "tests/programs"
FREQUENCY_HZ, ROUNDS, TURNS = 16_000, 5, 15  # A virtual machine loses most samples at higher rates.
SIZES = {"small": 1, "large": 10}
GOAL_MS, FIRST_GOAL_MS, GOAL_MB = 200, 1000, 600
# What each view asks for when the selection changes.
VIEWS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "timeline": [("lanes", {"only": "all", "pixels": 1600})],
    "summary": [
        ("outline", {}),
        ("hotspots", {"group_by": ["category"], "totals": False}),
        ("hotspots", {"totals": False, "top": 8}),
        ("kernels", {"top": 8}),
        ("elapsed", {}),
    ],
    "top lines": [("user_lines", {"top": 8})],
    "idle causes": [("idle_causes", {"top": 4})],
    "bottom-up": [("hotspots", {"top": 200})],
    "callers": [("callers", {"callers": "f10"})],
    "advice": [("advice", {"quick": True})],
    "flame graph": [("top_down", {})],
    "kernels": [("kernels", {"top": 200})],
    "API calls": [("api", {"top": 200})],
}


def record(name: str, scale: int) -> None:
    """Records a result unless it exists. All sizes have the same threads and queues."""
    if Path(name).exists():
        return
    run("cc", "-O2", PROGRAMS / "opencl_launches.c", "-lOpenCL", "-pthread", "-o", "launches")
    launches = f"./launches threads {25_000 * scale // ROUNDS}"  # On each of four.
    spin = f"{with_frame_pointers('deep_stacks')} {scale * 0.5e6 / FREQUENCY_HZ / ROUNDS} &"
    script = f"{spin} {spin} {launches}; wait; " * ROUNDS
    sampling = ("-e", "cpu-clock", "-F", FREQUENCY_HZ)
    run(CARDPROF, "record", "-o", f"{name}.new", *sampling, "--", "sh", "-c", script)
    Path(f"{name}.new").rename(name)


class Viewer:
    def __init__(self, result: str, stack: ExitStack) -> None:
        command = [CARDPROF, "view", result, "--no-browser"]
        self.process = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        )
        stack.callback(self.process.terminate)
        assert self.process.stdout
        self._address = urlsplit(self.process.stdout.readline().decode().strip())
        self.length_ns = json.loads(self.ask("about"))["length_ns"]

    @cached_property
    def threads(self) -> list[list[int]]:
        """The ids of the threads with the most samples, and of those with the most API calls."""
        lanes = self.rows("lanes", pixels=1)
        return [
            [row["tid"] for row in self.rows("hotspots", group_by=["thread"])[:ROUNDS]],
            [lane["tid"] for lane in lanes if lane["group"] == "API calls"][: 4 * ROUNDS],
        ]

    def ask(self, name: str, **question: object) -> bytes:
        connection = http.client.HTTPConnection(self._address.netloc)
        connection.request("POST", f"{self._address.path}api/{name}", json.dumps(question))
        response = connection.getresponse()
        if (answer := response.read()).startswith(b'{"problem"') or response.status != 200:
            sys.exit(f"{name} {question}: {answer!r}")
        return answer

    def rows(self, name: str, **question: object) -> Any:
        return json.loads(self.ask(name, **question))["rows"]

    def milliseconds(self, view: str, selection: dict[str, object]) -> float:
        began = time.perf_counter()
        for name, question in VIEWS[view]:
            self.ask(name, **question, **selection)
        return (time.perf_counter() - began) * 1e3


def zoom(viewer: Viewer, chance: random.Random) -> dict[str, object]:
    """Returns a random selection of between a fifth and nine tenths of the session's time."""
    part = chance.uniform(0.2, 0.9)
    first = chance.uniform(0, 1 - part)
    return {"time_ns": [first * viewer.length_ns, (first + part) * viewer.length_ns]}


def thread(viewer: Viewer, chance: random.Random) -> dict[str, object]:
    """Returns a filter for one thread of each kind. A random extra pattern defeats the cache."""
    patterns = [*map(chance.choice, viewer.threads), chance.random()]
    return {"filters": {"thread": list(map(str, patterns))}}


def compare(
    viewers: list[Viewer], view: str, change: Callable[[Viewer, random.Random], dict[str, object]]
) -> None:
    turns = [
        [
            viewer.milliseconds(view, change(viewer, random.Random(f"{view}{turn}")))
            for viewer in viewers
        ]
        for turn in range(TURNS)
    ]
    small, large = map(median, zip(*turns, strict=True))
    figure = f"{large:.0f} ms, {large / small:.2f} times the {small:.0f} ms of a tenth"
    figure += f", and at worst {max(each for _, each in turns):.0f} ms"
    is_met = large <= 2 * small and large <= GOAL_MS
    verdict(f"{view}, {change.__name__}", figure, is_met, f"2 times, and {GOAL_MS} ms")


def main() -> None:
    folder = Path(sys.argv[1] if sys.argv[1:] else "/var/tmp/cardprof-viewer-bench").absolute()
    folder.mkdir(exist_ok=True)
    with scratch(), ExitStack() as stack:
        os.chdir(folder)
        for name, scale in SIZES.items():
            record(name, scale)
        viewers = [Viewer(name, stack) for name in SIZES]
        for name, viewer in zip(SIZES, viewers, strict=True):
            first_ms = {view: viewer.milliseconds(view, {}) for view in VIEWS}
            first = ", ".join(f"{view} {ms:.0f}" for view, ms in first_ms.items())
            print(
                f"{name}: {viewer.rows('outline')[0]['samples']:,} samples, "
                f"{viewer.rows('kernels')[0]['count']:,} launches; first answers in ms: {first}"
            )
        for view, ms in first_ms.items():
            verdict(f"{view}, first", f"{ms:.0f} ms", ms <= FIRST_GOAL_MS, f"{FIRST_GOAL_MS} ms")
        for view in VIEWS:
            for change in (zoom, thread):
                compare(viewers, view, change)
        peak = peak_mb(viewers[-1].process.pid)
        verdict("the large one's server", f"{peak:.0f} MB", peak < GOAL_MB, f"under {GOAL_MB} MB")


if __name__ == "__main__":
    main()

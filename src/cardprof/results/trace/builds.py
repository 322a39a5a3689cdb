"""Gathers the parts of each program into its builds, and tells which one a launch ran."""

from bisect import insort
from collections import defaultdict
from typing import Any

import numpy as np
from msgspec import structs

from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import Log
from cardprof.results.trace.records import Kind, Part
from cardprof.results.trace.tables import Build
from cardprof.symbols.naming.demangle import kernel_name


class Builds:
    """One log's builds. It adds them to `of_card`. A program is known by its handle."""

    def __init__(self, context: Context, of_card: list[Build]) -> None:
        self._context, self._of_card = context, of_card
        self._waiting: list[tuple[int, tuple[Any, ...], int]] = []  # Times, events and tids.
        self._drafts: dict[int, Build] = defaultdict(_empty)
        self._latest: dict[int, Build] = {}
        self._history: dict[int, list[tuple[int, int]]] = defaultdict(list)  # Times and numbers.
        self._launched_ns: dict[int, int] = {}

    def add(self, events: Array, tids: Array) -> None:
        """Takes those of these rare events that describe programs."""
        rows = np.flatnonzero((events["kind"] == Kind.PROGRAM) | (events["kind"] == Kind.BUILD))
        columns = events["time"][rows], events[rows], tids[rows]
        self._waiting += zip(*(column.tolist() for column in columns), strict=True)

    def advance(self, until_ns: int) -> None:
        """Lists the builds that had ended by then, so that their numbers follow the slices."""
        self._waiting.sort(key=lambda entry: entry[0])
        due = [entry for entry in self._waiting if entry[0] <= until_ns]
        del self._waiting[: len(due)]
        for _, (kind, part, _, content, time_ns, program, detail, duration_us), tid in due:
            if kind == Kind.BUILD:
                build = self._complete(program, time_ns - 1000 * duration_us)
                build.call, build.thread = (
                    self._context.log.text(content),
                    self._context.thread(tid),
                )
                build.duration_ns, build.status = 1000 * duration_us, detail
            elif part == Part.NEW:
                self._drafts[program] = _empty()
                self._latest.pop(program, None)
            elif part == Part.MULTIPLE:
                if program in self._latest and (name := self._context.log.content(content)):
                    self._latest[program].preferred_multiples[kernel_name(name)] = detail
            else:
                _add(self._context.log, self._drafts[program], part, content, detail)

    def numbers(self, programs: Array, times: Array) -> Array:
        """Returns the build that each of these programs had at its time, or -1."""
        numbers = np.full(len(programs), -1, np.int32)
        for rows in groups(programs):
            program, latest_ns = int(programs[rows[0]]), int(times[rows].max())
            self._launched_ns[program] = max(self._launched_ns.get(program, latest_ns), latest_ns)
            if history := self._history.get(program):
                built, choices = np.array([(-(1 << 62), -1), *history]).T
                numbers[rows] = choices[np.searchsorted(built, times[rows], "right") - 1]
        return numbers

    def _complete(self, program: int, start_ns: int) -> Build:
        """Makes a build of the program's parts so far."""
        build = self._latest[program] = self._drafts[program]
        build.start_ns = start_ns
        # A program that is built again is still made of what it was created from.
        self._drafts[program] = structs.replace(_empty(), il=build.il)
        if not (build.source or build.il):
            self._drafts[program].binaries = list(build.binaries)
        insort(self._history[program], (start_ns, len(self._of_card)))
        self._of_card.append(build)
        self._context.log.came_late |= start_ns <= self._launched_ns.get(program, start_ns - 1)
        return build


def _empty() -> Build:
    return Build("", 0, 0, 0, 0)


def _add(log: Log, build: Build, part: int, content: int, path: int) -> None:
    match part:
        case Part.SOURCE:
            build.source = log.file(content)
        case Part.INCLUDE if identity := log.file(content):
            build.includes[log.text(path)] = identity
        case Part.BINARY if (identity := log.file(content)) and identity not in build.binaries:
            build.binaries.append(identity)
        case Part.IL:
            build.il = log.file(content)
        case Part.OPTIONS:
            build.options = log.text(content)
        case Part.LOG:
            build.log += log.text(content)
        case Part.KERNELS:
            names = (log.content(content) or b"").split(b";")
            build.kernels = [kernel_name(name) for name in names if name]

"""Which OpenCL build a piece of code came from, and what was captured of that build."""

import re
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.code.listing import Origin
from cardprof.common.text import text
from cardprof.results.result import Card
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Build
from cardprof.symbols.code.machine_code import Code
from cardprof.symbols.dwarf.sources import Captured
from cardprof.symbols.model import Function, Module
from cardprof.symbols.naming.demangle import kernel_name

GENERIC = "any work-group size"

_VOTES = 15
_NO_LOCATIONS = np.empty(0, np.intp)
_SOURCE_OPTION = re.compile(r'(?:^|\s)-s\s+(?:"([^"]+)"|(\S+))')  # Intel's.
_VECTORISED = re.compile(r'Kernel ["<](.+?)[">] was \w+ vectorized(?: \((\d{1,4})\))?')
_POCL_VARIANT = re.compile(r"(?:^|/)(\d+)-(\d+)-(\d+)(?:-[^/]*)?/[^/]+$")


def pocl_variant(path: str) -> str:
    """Returns the work-group size that a library of PoCL's was made for, or "".

    PoCL compiles a kernel for each work-group size, and names a folder after it.
    """
    if not (sizes := _POCL_VARIANT.search(path)):
        return ""
    is_generic = sizes.groups() == ("0", "0", "0")
    return GENERIC if is_generic else f"work-groups of {'x'.join(sizes.groups())}"


class Programs:
    """One card's OpenCL programs. A program is the number of a build in its trace."""

    def __init__(self, card: Card) -> None:
        self._card, self._trace = card, card.index.trace
        self.files = card.index.files

    @property
    def builds(self) -> list[Build]:
        return self._trace.lists.builds

    @cached_property
    def _launches(self) -> dict[str, NDArray[np.int64]]:
        commands = self._trace.table("commands")
        known = (commands["build"] >= 0) & (commands["build"] < len(self.builds))
        rows = np.flatnonzero((commands["purpose"] == Purpose.KERNEL) & known)
        return {key: commands[key][rows] for key in ("name", "build", "device", "start", "end")}

    @cached_property
    def _devices(self) -> dict[tuple[int, str], str]:
        """The device of each program and kernel that was launched."""
        launches, texts = self._launches, self._trace.lists.texts
        keys = launches["build"].astype(np.int64) << 32 | launches["name"]
        firsts = np.unique(keys, return_index=True)[1].tolist()
        return {
            (int(launches["build"][n]), texts[launches["name"][n]]): texts[launches["device"][n]]
            for n in firsts
        }

    @cached_property
    def _launched(self) -> set[tuple[object, str]]:
        return {(self.inputs(program), kernel) for program, kernel in self._devices}

    def was_launched(self, program: int, kernel: str) -> bool:
        """Returns whether the kernel ran from this program, or from one with the same inputs."""
        return (self.inputs(program), kernel) in self._launched

    def inputs(self, program: int) -> object:
        """Returns a key that is equal for programs built alike, and for a binary and its build."""
        build = self.builds[program]
        given = build.source, build.il, build.options, *build.includes.values()
        return tuple(build.binaries) or (given if build.source or build.il else program)

    def of_code(
        self, function: Function, code: Code, locations: NDArray[np.intp] = _NO_LOCATIONS
    ) -> int | None:
        """Returns the program that a kernel's code came from, if that can be told.

        `locations` are some of the code's. Their samples decide between programs.
        """
        if not (function.is_kernel and self.builds):
            return None
        names = {kernel_name(symbol.name) for symbol in code.all_symbols()} | {function.name}
        fitting = [n for n, build in enumerate(self.builds) if not names.isdisjoint(build.kernels)]
        if len(fitting) > 1:
            return self._running_at(locations, fitting, names)
        return fitting[0] if fitting else None

    def _running_at(
        self, locations: NDArray[np.intp], programs: list[int], names: set[str]
    ) -> int | None:
        """Returns which of these programs was running when the locations were sampled."""
        index, launches = self._card.index, self._launches
        is_wanted = np.zeros(len(index.locations), bool)
        is_wanted[locations] = True
        times = index.columns["time"][is_wanted[index.columns["location"]]]
        numbers = [n for n, name in enumerate(self._trace.lists.texts) if name in names]
        rows = np.isin(launches["build"], programs) & np.isin(launches["name"], numbers)
        starts, ends, builds = (launches[key][rows] for key in ("start", "end", "build"))
        votes: Counter[int] = Counter()
        for time in times[:: len(times) // _VOTES + 1].tolist():
            votes.update(set(builds[(starts <= time) & (time <= ends)].tolist()))
        best = [n for n, count in votes.items() if count == max(votes.values())] or programs
        return min(best) if len(set(map(self.inputs, best))) == 1 else None

    def origin(self, program: int | None, kernel: str, module: Module | None = None) -> Origin:
        """Returns where a kernel came from. `module` is given for code that was loaded."""
        origin = Origin(program=program, cards=[self._card.entry.name])
        if module and module.is_dynamic:
            origin.variant = pocl_variant(text(module.path))
        if program is not None:
            build = self.builds[program]
            devices = (device for (n, _), device in self._devices.items() if n == program)
            origin.device = self._devices.get((program, kernel)) or next(devices, "")
            origin.options = build.options
            for name, lanes in _VECTORISED.findall(build.log):
                if name == kernel:
                    origin.lanes = int(lanes or 1)
        return origin

    def captured(self, program: int | None, function: str) -> Captured:
        """Returns the source and the includes that were recorded for a program."""
        if program is None or not (build := self._with_source(program, function)):
            return Captured()
        named = _SOURCE_OPTION.search(build.options)
        return Captured(
            self.files.path(build.source),
            (named[1] or named[2]) if named else "",
            {path: self.files.path(identity) for path, identity in build.includes.items()},
        )

    def _with_source(self, program: int, function: str) -> Build | None:
        """Returns the build that has the source: an earlier one for a linked or binary program."""
        build = self.builds[program]
        if build.source:
            return build
        earlier = [other for other in self.builds[:program] if other.source and not other.status]
        if build.call != "clLinkProgram":
            return next(
                (other for other in earlier if set(other.binaries) & set(build.binaries)), None
            )
        body = re.compile(rf"\b{re.escape(function)}\s*\([^;{{]{{0,4000}}\{{".encode())
        compiled = {other.source: other for other in earlier if other.call == "clCompileProgram"}
        homes = [other for source, other in compiled.items() if body.search(self.read(source))]
        return homes[0] if len(homes) == 1 else None

    def read(self, identity: str) -> bytes:
        path: Path = self.files.path(identity)
        return path.read_bytes() if path.is_file() else b""

"""The trace's part of an index. Times count from the card's start, like the samples'."""

import mmap
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from weakref import WeakSet

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cardprof.results.index.summary import Thread

Columns = dict[str, NDArray[Any]]

_SPAN = {"name": "<u4", "thread": "<u4", "start": "<i8", "end": "<i8"}
_CELL = _SPAN | {"count": "<i8", "duration": "<i8", "shortest": "<i8", "squares": "<f8"}
# The rows that have the cell's slice, purpose and name. Other cells have some of those.
_CELL |= {"first_row": "<i8", "end_row": "<i8"}
# All launches come first, then all transfers, and then all synchronisations. These kinds, and the
# calls, each lie slice after slice. Within a slice they are sorted by purpose, name and duration.
# `stack` numbers the stack as a log has it, without the frames of a thread that handed over.
# `node` is the stack of the call in the index's tree, without the kernel. If a call that should
# have a stack has none, it is a marked frame. A call that neither enqueues nor waits has the root.
SCHEMAS = {
    "commands": _SPAN
    | dict.fromkeys(("enqueued", "queued", "submitted"), "<i8")
    | {"purpose": "u1", "device": "<u4", "queue": "<u4", "bytes": "<u8", "shape": "<u4"}
    | {"is_pageable": "?"}  # A GPU's copy from or to memory of the host's that was not pinned.
    | {"follows_pause": "?"}  # It is its device's first after one, so no gap comes before it.
    # `exclusive` is the time in which no earlier command of the device was still running.
    | {"build": "<i4", "exclusive": "<i8", "is_slow": "?", "stack": "<u4", "node": "<u4"},
    # These were enqueued in a pause, so only the placing of a GPU's samples uses them.
    "paused_commands": _SPAN
    | {"enqueued": "<i8", "purpose": "u1", "device": "<u4", "stack": "<u4", "node": "<u4"},
    # `thread` worked for `caller`, which waited. Its stacks continue `node`. See handovers.py.
    "handovers": {"thread": "<u4", "caller": "<u4", "node": "<u4", "start": "<i8", "end": "<i8"},
    "calls": _SPAN | {"status": "<i4", "stack": "<u4", "node": "<u4"},
    # See cells.py. These are sorted by purpose and name.
    "command_sums": _CELL
    | {"purpose": "u1", "device": "<u4", "shape": "<u4", "build": "<i4", "is_pageable": "?"}
    | {"delay": "<f8", "bytes": "<u8", "exclusive": "<i8", "is_slow": "<i8"},
    "call_sums": _CELL | {"status": "<i4"},
    "spans": _SPAN
    | {"type": "u1", "domain": "<u4", "metadata": "<u4", "is_open": "?", "is_slow": "?"},
    "counters": _SPAN | {"type": "u1", "domain": "<u4", "bits": "<i8"},
    "allocations": _SPAN | {"device": "<u4", "bytes": "<u8", "stack": "<u4", "node": "<u4"},
    # A row for each value that gpu-kernels read. The rows of one `launch` follow each other.
    "measured": _SPAN
    | {"device": "<u4", "shape": "<u4", "stack": "<u4"}
    | {"launch": "<u4", "metric": "<u4", "value": "<f8"},
}
SUMS = {"commands": "command_sums", "calls": "call_sums"}
CELL_KEYS = ("purpose", "name", "thread", "device", "shape", "build", "is_pageable", "status")
LISTS = "lists"
_LISTS = dict.fromkeys(("name", "device", "domain", "metric"), "texts") | {
    "thread": "threads",
    "caller": "threads",
    "shape": "shapes",
    "metadata": "metadata",
}


class Shape(Struct, array_like=True, frozen=True):
    global_size: tuple[int, ...] = ()
    local_size: tuple[int, ...] = ()  # Empty if the runtime chose.
    # Known only through a GPU vendor's API: for each thread, and for each block.
    registers: int = 0
    shared_bytes: int = 0


class Build(Struct):
    """One build of an OpenCL program. Its files are in the result, and given by their identity."""

    call: str
    thread: int
    start_ns: int
    duration_ns: int
    status: int
    options: str = ""
    log: str = ""
    kernels: list[str] = []
    source: str = ""
    includes: dict[str, str] = {}  # By path.
    il: str = ""
    binaries: list[str] = []
    # By launched kernel: what the runtime would like its local size to be a multiple of.
    preferred_multiples: dict[str, int] = {}


class Lists(Struct):
    """What the numbers in the columns stand for."""

    texts: list[str] = []
    threads: list[Thread] = []
    shapes: list[Shape] = []
    metadata: list[dict[str, str]] = []
    builds: list[Build] = []
    gpus: dict[str, str] = {}  # The UUID of each device that a vendor's API used, by its text.
    left_alone: dict[int, str] = {}  # Why gpu-kernels did not measure a kernel, by its name.
    leaves: dict[int, int] = {}  # The locations of commands, by the keys of device_time.py.


def joined(table: str, parts: Sequence[Mapping[str, NDArray[Any]]]) -> Columns:
    """Returns the parts as one table. Columns that they lack are zero."""
    if len(parts) == 1:  # It needs no copy.
        (only,) = parts
        return {
            name: np.asarray(only[name], kind)
            if name in only
            else np.zeros(len(only["start"]), kind)
            for name, kind in SCHEMAS[table].items()
        }
    return {
        name: np.concatenate(
            [np.empty(0, kind), *(p.get(name, np.zeros(len(p["start"]), kind)) for p in parts)],
            dtype=kind,
            casting="unsafe",
        )
        for name, kind in SCHEMAS[table].items()
    }


class Trace:
    """One card's tables, each mapped when it is needed. `folder` is None if nothing was traced."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._tables: dict[str, Columns] = {}
        self._maps: WeakSet[mmap.mmap] = WeakSet()

    @cached_property
    def lists(self) -> Lists:
        if not self._folder:
            return Lists()
        return msgspec.msgpack.decode((self._folder / LISTS).read_bytes(), type=Lists)

    def table(self, table: str) -> Columns:
        if table not in self._tables:
            self._tables[table] = self._mapped(table)
        return self._tables[table]

    def sums(self, table: str) -> Columns:
        """Returns the cells of the commands or of the calls, which are far fewer than the rows."""
        return self.table(SUMS[table])

    def release(self) -> None:
        """Leaves what has been read to the page cache, so that a pass over all rows stays small."""
        for mapping in self._maps:
            mapping.madvise(mmap.MADV_DONTNEED)

    def is_sound(self, node_count: int, location_count: int) -> bool:
        """Returns whether the columns fit together, and every number is within its bounds."""
        bounds = {name: len(getattr(self.lists, of)) for name, of in _LISTS.items()}
        bounds["node"], sizes = node_count, {}
        for table in SCHEMAS:
            columns = self._mapped(table)  # Not kept, since each column holds a descriptor.
            sizes[table] = len(columns["start"])
            for name, column in columns.items():
                if len(column) != sizes[table]:
                    return False
                if name in bounds and len(column) and column.max() >= bounds[name]:
                    return False
                self.release()
        for table in SUMS:
            firsts, ends = (self.sums(table)[edge] for edge in ("first_row", "end_row"))
            if not ((firsts >= 0) & (firsts < ends) & (ends <= sizes[table])).all():
                return False
        return all(0 <= location < location_count for location in self.lists.leaves.values())

    def _mapped(self, table: str) -> Columns:
        columns = joined(table, [])
        for name, kind in SCHEMAS[table].items():
            if self._folder and (path := self._folder / f"{table}.{name}").stat().st_size:
                with path.open("rb") as file:
                    self._maps.add(mapping := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
                columns[name] = np.frombuffer(mapping, kind)
        return columns

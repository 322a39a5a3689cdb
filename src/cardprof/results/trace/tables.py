"""The trace's part of an index. Times count from the card's start, like the samples'."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.results.index.summary import Thread

Columns = dict[str, NDArray[Any]]

_SPAN = {"name": "<u4", "thread": "<u4", "start": "<i8", "end": "<i8"}
# Commands are sorted by purpose, name and duration, and calls by name and duration. Any selection
# of them is then sorted too, so statistics need neither a sort nor a table of their own.
# `node` is the stack of the call in the index's tree, without the kernel. If a call that should
# have a stack has none, it is a marked frame. A call that neither enqueues nor waits has the root.
SCHEMAS = {
    "commands": _SPAN
    | dict.fromkeys(("enqueued", "queued", "submitted"), "<i8")
    | {"purpose": "u1", "device": "<u4", "queue": "<u4", "bytes": "<u8", "shape": "<u4"}
    | {"is_pageable": "?"}  # A GPU's copy from or to memory of the host's that was not pinned.
    | {"follows_pause": "?"}  # It is its device's first after one, so no gap comes before it.
    # `exclusive` is the time in which no earlier command of the device was still running.
    | {"build": "<i4", "exclusive": "<i8", "is_slow": "?", "node": "<u4"}
    | {"stack": "<u4"},  # As its log numbers it, without the frames of a thread that handed over.
    # `thread` worked for `caller`, which waited. Its stacks continue `node`. See handovers.py.
    "handovers": {"thread": "<u4", "caller": "<u4", "node": "<u4", "start": "<i8", "end": "<i8"},
    "calls": _SPAN | {"status": "<i4", "node": "<u4"},
    "spans": _SPAN
    | {"type": "u1", "domain": "<u4", "metadata": "<u4", "is_open": "?", "is_slow": "?"},
    "counters": _SPAN | {"type": "u1", "domain": "<u4", "bits": "<i8"},
    "allocations": _SPAN | {"device": "<u4", "bytes": "<u8", "node": "<u4"},
    # A row for each value that gpu-kernels read. The rows of one `launch` follow each other.
    "measured": _SPAN
    | {"device": "<u4", "shape": "<u4", "stack": "<u4"}
    | {"launch": "<u4", "metric": "<u4", "value": "<f8"},
}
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


def joined(table: str, parts: Sequence[Mapping[str, NDArray[Any]]]) -> Columns:
    """Returns the parts as one table. Columns that they lack are zero."""
    return {
        name: np.concatenate(
            [np.empty(0, kind), *(p.get(name, np.zeros(len(p["start"]), kind)) for p in parts)],
            dtype=kind,
            casting="unsafe",
        )
        for name, kind in SCHEMAS[table].items()
    }


def write(folder: Path, tables: Mapping[str, Columns], lists: Lists) -> None:
    for table, columns in tables.items():
        for name, column in columns.items():
            (folder / f"{table}.{name}").write_bytes(column.data)
    (folder / "lists").write_bytes(msgspec.msgpack.encode(lists))


class Trace:
    """One card's tables, each read when it is asked for. `folder` is None if nothing was traced."""

    def __init__(self, folder: Path | None, node_count: int) -> None:
        self._folder, self._node_count = folder, node_count
        self._tables: dict[str, Columns] = {}

    @cached_property
    def lists(self) -> Lists:
        if not self._folder:
            return Lists()
        try:
            return msgspec.msgpack.decode((self._folder / "lists").read_bytes(), type=Lists)
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise self._damage() from error

    def table(self, table: str) -> Columns:
        if table not in self._tables:
            self._tables[table] = self._read(table) if self._folder else joined(table, [])
        return self._tables[table]

    def _read(self, table: str) -> Columns:
        assert self._folder
        columns = joined(table, [])
        try:
            for name, kind in SCHEMAS[table].items():
                if (path := self._folder / f"{table}.{name}").stat().st_size:
                    columns[name] = np.asarray(np.memmap(path, kind, "r"))
        except (OSError, ValueError) as error:
            raise self._damage() from error
        for name, column in columns.items():
            if len(column) != len(columns["start"]):
                raise self._damage()
            if name in _LISTS and len(column):  # noqa: SIM102
                if column.max() >= len(getattr(self.lists, _LISTS[name])):
                    raise self._damage()
        if "node" in columns and columns["node"].max(initial=0) >= self._node_count:
            raise self._damage()
        return columns

    def _damage(self) -> DamagedFile:
        assert self._folder
        return DamagedFile(f"{self._folder.parent} is damaged; remove it, and it will be rebuilt")

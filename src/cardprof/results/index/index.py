"""Reads one card's index. Columns are mapped, not loaded."""

import mmap
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from cardprof.common.errors import CardprofError
from cardprof.results.decode import native
from cardprof.results.gpu import store
from cardprof.results.index import seal
from cardprof.results.index.rows import COLUMNS, SELF_SUM
from cardprof.results.index.summary import INDEX_VERSION, GpuDevice, Summary, Thread
from cardprof.results.layout import FILES
from cardprof.results.trace.tables import Trace
from cardprof.symbols.model import Module

if TYPE_CHECKING:
    from cardprof.symbols.search.store import ResultFiles


class StaleIndex(Exception):
    """The index is missing, damaged, of another version, or older than the raw data."""


class Index:
    """One card's samples, stacks and modules. Opening it raises StaleIndex if it is unusable.

    Each mapped column holds a descriptor until the index is closed.
    """

    is_stored = True  # Otherwise its rows serve one question, and their sums are not worth keeping.

    def __init__(self, folder: Path, raw_bytes: int) -> None:
        self.folder = folder
        self.derived = folder / seal.DERIVED  # What analyses keep. New names empty it.
        self._maps: list[mmap.mmap] = []
        try:
            self._open(raw_bytes)
        except (OSError, ValueError, msgspec.DecodeError, StaleIndex) as error:
            self.close()
            raise StaleIndex from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Gives back the descriptors and the memory. Only `folder` and `summary` remain.

        A column that a caller still holds stays mapped until the caller drops it.
        """
        for name in vars(self).keys() - {"folder", "derived", "summary", "_maps"}:
            delattr(self, name)
        while self._maps:
            with suppress(BufferError):
                self._maps.pop().close()

    def _open(self, raw_bytes: int) -> None:
        folder = self.folder
        self.summary = msgspec.json.decode((folder / "summary.json").read_bytes(), type=Summary)
        if (self.summary.version, self.summary.raw_bytes) != (INDEX_VERSION, raw_bytes):
            raise StaleIndex
        was_checked = seal.was_checked(folder)
        if not (was_checked or seal.is_whole(folder)):
            raise StaleIndex
        self.columns = {name: self.mapped(name, kind) for name, kind in COLUMNS.items()}
        self.nodes = self.mapped("nodes", native.NODE)
        self.locations = self.mapped("locations", native.LOCATION)
        self.is_in_a_stack = self.mapped("is_in_a_stack", bool)  # For each location.
        self.self_sums = self.mapped("self_sums", SELF_SUM)
        self.turns = self.mapped("turns", native.TURN)  # Each CPU's are in order of time.
        self._counts = self.mapped("counts", "<f8")
        self._modules = self.mapped("modules", np.uint8).data
        if not was_checked:
            if not self._is_sound():
                raise StaleIndex
            seal.mark_checked(folder)

    def mapped(self, name: str, kind: Any) -> NDArray[Any]:
        """Returns one of the index's files as an array."""
        with open(self.folder / name, "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return np.empty(0, kind)
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(self._maps[-1], kind)

    def release(self) -> None:
        """Leaves what has been read to the page cache, so that a pass over all rows stays small."""
        for mapping in self._maps:
            mapping.madvise(mmap.MADV_DONTNEED)

    def _is_sound(self) -> bool:
        """Returns whether the columns fit together, and every number is within its bounds.

        C walks the tree unchecked, and a result may have come from anywhere.
        """
        summary, nodes, times = self.summary, self.nodes[1:], self.columns["time"]
        bounds = {
            "node": len(self.nodes),
            "location": len(self.locations),
            "thread": len(summary.threads),
            "event": len(summary.events),
            "stall": len(summary.stalls) + 1,
        }
        return bool(
            len(nodes)
            and self.trace.is_sound(len(self.nodes), len(self.locations))
            and all(len(column) == summary.rows for column in self.columns.values())
            and len(self.is_in_a_stack) == len(self.locations)
            and (nodes["parent"] <= np.arange(len(nodes), dtype=np.uint32)).all()
            and nodes["label"].max() < len(self.locations)
            and (times[1:] >= times[:-1]).all()
            and self.self_sums["count"].sum() == summary.samples
            and all((self.columns[name] < bound).all() for name, bound in bounds.items())
            and all((self.self_sums[name] < bounds[name]).all() for name in ("event", "location"))
        )

    @cached_property
    def self_samples(self) -> NDArray[np.int64]:
        """How many samples each location has as the innermost frame, over all events."""
        sums = self.self_sums
        return np.bincount(sums["location"], sums["count"], len(self.locations)).astype(np.int64)

    @cached_property
    def cpu_bound(self) -> int:
        """One more than the highest value of the column `cpu`."""
        return int(self.columns["cpu"].max(initial=0)) + 1

    @property
    def files(self) -> "ResultFiles":
        """The binaries and sources that were recorded into the result."""
        from cardprof.symbols.search.store import ResultFiles  # Most tables need none.

        return ResultFiles(self.folder / FILES)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.folder / "trace" if self.summary.has_trace else None)

    def gpu_readings(self, number: int, device: GpuDevice) -> NDArray[Any]:
        """Returns the readings of one GPU's counters, in order of time."""
        return store.read(self.folder / store.FOLDER, number, device)

    @cached_property
    def launches(self) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        """The rows of a GPU's samples, and the row of each one's launch among the commands."""
        is_gpu = np.array([event.is_gpu for event in self.summary.events])
        rows = np.flatnonzero(is_gpu[self.columns["event"]])
        return rows, store.launches(self.folder / store.FOLDER)

    @cached_property
    def modules(self) -> list[Module]:
        with suppress(msgspec.DecodeError):
            modules = msgspec.msgpack.decode(self._modules, type=list[Module])
            if self.locations["module"].max() < len(modules):
                return modules
        raise CardprofError(f"the index is damaged; delete {self.folder}, and it is built again")

    @cached_property
    def tasks(self) -> list[Thread]:
        """Every thread, sampled or not, under its last name."""
        return msgspec.msgpack.decode((self.folder / "tasks").read_bytes(), type=list[Thread])

    @property
    def counts(self) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """When the counters were read, and then each one's value, enabled and running time."""
        width = 1 + 3 * len(self.summary.counters)
        rows = self._counts[: len(self._counts) // width * width].reshape(-1, width)
        return rows[:, 0].astype(np.int64), rows[:, 1:].reshape(len(rows), width // 3, 3)

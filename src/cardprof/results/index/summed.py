"""Indexes the sums that a query of a store leaves in place of samples. See Sums in raw.proto."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.proto.raw_pb2 import Sums
from cardprof.results.decode.native import CUT_NODE, ROOT_NODE
from cardprof.results.index import derived
from cardprof.results.index.rows import RowWriter
from cardprof.results.index.summary import UNSAMPLED, DerivedEvent, Summary, Thread, Total, Windows
from cardprof.results.trace import device_time
from cardprof.results.trace.arrays import Array
from cardprof.symbols.model import CodeLoad, Explanation, Kind, Module, ProcessFacts, Way

LOCATION = np.dtype([("module", "<u4"), ("offset", "<u8")])
ROW = np.dtype(
    [("time", "<i8"), ("period", "<u8"), ("squares", "<f8")]
    + [(name, "<u4") for name in ("count", "stack", "thread")]
    + [("event", "<i4")]
)
DEVICE_TIME = -1
_LISTS = {"locations": LOCATION, "depths": np.dtype("<u4"), "frames": np.dtype("<u4"), "rows": ROW}


def module_of(stored: Sums.Module) -> Module:
    """Returns the module that a message describes. Raises ValueError if its kind is unknown."""
    module = Module(Kind(stored.kind), stored.path, stored.identity, stored.is_dynamic)
    module.file_size, module.start, module.size = stored.file_size, stored.start, stored.size
    module.anchor, module.anchor_address = stored.anchor, stored.anchor_address
    module.function, module.where = stored.function, stored.where
    module.is_kernel = stored.is_kernel
    if module.kind == Kind.JIT:
        way = Way.ITT if stored.is_kernel else Way.PERF_MAP
        lines = [(0, stored.file.encode(), stored.line)] if stored.line else []
        module.load = CodeLoad(way, stored.size, stored.function.encode() or b"?", lines=lines)
    elif module.kind in (Kind.UNANNOUNCED, Kind.AMBIGUOUS, Kind.REPLACED):
        module.process = ProcessFacts()
    if stored.reason:
        module.why = Explanation(module.name, stored.reason, stored.fix)
    return module


class Summed:
    """Gathers one card's sums, and adds them to its index."""

    def __init__(self) -> None:
        self._modules: list[Module] = []
        self._threads: list[Thread] = []
        self._parts: dict[str, list[bytes]] = defaultdict(list)
        self._windows: Sums.Windows | None = None

    def add(self, sums: Sums) -> None:
        try:
            self._modules += map(module_of, sums.modules)
        except ValueError as error:
            raise DamagedFile("a module is of an unknown kind") from error
        self._threads += (
            Thread(each.pid, each.tid, each.process, each.name, dict(each.labels))
            for each in sums.threads
        )
        if sums.HasField("windows"):
            self._windows = sums.windows
        for name in _LISTS:
            if data := getattr(sums, name):
                self._parts[name].append(data)

    def finish(
        self,
        folder: Path,
        summary: Summary,
        locate: Callable[[list[Module], Array, Array], Array],
        tree: RowWriter,
    ) -> None:
        """The locations get the numbers that they have in the stacks' frames."""
        if self._windows is not None:
            _describe(summary, self._windows)
        if not self._parts:
            return
        locations, depths, frames, rows = map(self._joined, _LISTS)
        if summary.threads or not self._is_sound(summary, locations, depths, frames, rows):
            summary.malformed += max(len(rows), 1)
            return
        located = locate(self._modules, locations["module"], locations["offset"])
        frames = np.append(np.uint32(0), located)[frames]
        ends = np.cumsum(depths, dtype=np.int64)
        is_cut = frames[ends - depths] == 0
        roots = np.where(is_cut, CUT_NODE, ROOT_NODE)
        inner = np.delete(frames, (ends - depths)[is_cut]) if is_cut.any() else frames
        nodes = tree.extend(roots, inner, np.append(0, np.cumsum(depths - is_cut)))

        summary.threads = self._threads
        for key, value in {pair: 0 for each in self._threads for pair in each.labels.items()}:
            summary.labels.setdefault(key, []).append(value)
        work, rows = rows[rows["event"] == DEVICE_TIME], rows[rows["event"] != DEVICE_TIME]
        columns = {name: rows[name] for name in ("time", "period", "count", "thread", "event")}
        stacks = rows["stack"]
        leaves = frames[ends - 1][stacks]
        tree.add_placed(columns | {"node": nodes[stacks], "location": leaves})
        is_mark = np.array([module.path == UNSAMPLED.encode() for module in self._modules], bool)
        is_mark &= [module.kind == Kind.MARK for module in self._modules]
        is_unsampled = np.isin(leaves, located[is_mark[locations["module"]]])
        for number, event in enumerate(summary.events):
            if (is_of_event := is_unsampled & (rows["event"] == number)).any():
                event.unsampled = int(rows["count"][is_of_event].sum())
                event.unsampled_location = int(leaves[is_of_event][0])
            event.cut_stacks = int(rows["count"][is_cut[stacks] & (rows["event"] == number)].sum())
            summary.cut_stacks += event.cut_stacks
        if len(work):
            kind = DerivedEvent(device_time.EVENT, "command", self._threads, True, is_summed=True)
            starts = work["time"] - summary.start_ns % (1 << 63)
            added = derived.Stretches(starts, work["period"], nodes[work["stack"]], work["thread"])
            derived.write(
                folder, summary, kind, added, count=work["count"], squares=work["squares"]
            )

    def _joined(self, name: str) -> Array:
        data = b"".join(self._parts.pop(name, ()))
        return np.frombuffer(data, _LISTS[name], len(data) // _LISTS[name].itemsize)

    def _is_sound(
        self, summary: Summary, locations: Array, depths: Array, frames: Array, rows: Array
    ) -> bool:
        return bool(
            (locations["module"] < len(self._modules)).all()
            and depths.all()
            and depths.sum(dtype=np.int64) == len(frames)
            and (frames <= len(locations)).all()
            and (rows["stack"] < len(depths)).all()
            and (rows["thread"] < len(self._threads)).all()
            and ((rows["event"] >= DEVICE_TIME) & (rows["event"] < len(summary.events))).all()
        )


def _describe(summary: Summary, windows: Sums.Windows) -> None:
    fields = {name: getattr(windows, name) for name in Windows.__struct_fields__}
    if not windows.HasField("lost_commands"):
        fields["lost_commands"] = None
    summary.windows = Windows(**fields)
    for event, counted in zip(summary.events, windows.counted, strict=False):
        event.total = Total(counted, 1.0) if counted else None

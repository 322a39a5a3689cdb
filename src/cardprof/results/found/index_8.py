"""Reads the names and lines out of an index of version 8, which was the only place that had them.

The shapes here are that version's, and must not follow the present index.
"""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cardprof.results.found.kept import Kept, Locations, Numbers, Offsets, Subject, Value
from cardprof.results.trace.arrays import groups
from cardprof.symbols.model import CodeLoad, Kind, Module, Way

_VERSION = 8
_GPU_WAY = "CUPTI"
_LOCATION = np.dtype([("module", "<u8"), ("offset", "<u8")])
_VALUES_FIELD = {"names": "functions", "lines": "chains"}
_UNANNOUNCED = Module(Kind.UNANNOUNCED).key


class _Summary(Struct):
    version: int
    stamp: str
    saved_files: str = ""


class _Load(Struct):
    way: str
    name: bytes = b""
    object_identity: str = ""


class _Module(Struct):
    kind: Kind
    path: bytes = b""
    identity: str = ""
    start: int = 0
    load: _Load | None = None

    @property
    def key(self) -> bytes:
        module = Module(self.kind, self.path, self.identity, start=self.start)
        if (load := self.load) and load.way == _GPU_WAY:
            module.load = CodeLoad(Way.GPU, 0, load.name, object_identity=load.object_identity)
        return module.key


def read(subject: Subject[Value], folder: Path) -> Kept[Value] | None:
    """Returns the index's names or lines, or None if it is of another version or lacks them."""
    with suppress(OSError, ValueError, IndexError, OverflowError, msgspec.DecodeError):
        summary = msgspec.json.decode((folder / "summary.json").read_bytes(), type=_Summary)
        if summary.version == _VERSION:
            return _read(subject, folder, summary)
    return None


def _read(subject: Subject[Value], folder: Path, summary: _Summary) -> Kept[Value] | None:
    field = _VALUES_FIELD[subject.file_name]
    values_type: Any = list[subject.value_type]  # type: ignore[name-defined]
    shape = msgspec.defstruct("Overlay", [("stamp", str), ("numbers", bytes), (field, values_type)])
    overlay: Any = msgspec.msgpack.decode((folder / subject.file_name).read_bytes(), type=shape)
    modules = msgspec.msgpack.decode((folder / "modules").read_bytes(), type=list[_Module])
    locations = np.fromfile(folder / "locations", _LOCATION)
    numbers = np.frombuffer(overlay.numbers, "<u4").copy()
    if overlay.stamp != summary.stamp or len(numbers) != len(locations):
        return None
    in_a_stack = np.flatnonzero(np.fromfile(folder / "is_in_a_stack", bool))
    offsets, rows_of_key = locations["offset"].copy(), defaultdict(list)
    for group in groups(locations["module"][in_a_stack]):
        rows = in_a_stack[group]
        module = modules[locations["module"][rows[0]]]
        if module.key:
            rows_of_key[module.key].append(rows)
        elif module.kind == Kind.JIT and summary.saved_files:
            # If a search directory announced it, it is unannounced code once that is gone.
            offsets[rows] += np.uint64(module.start)
            rows_of_key[_UNANNOUNCED].append(rows)
    kept = Kept(subject)
    joined = ((key, np.concatenate(parts)) for key, parts in rows_of_key.items())
    certain = ((key, rows[_is_certain(offsets[rows], numbers[rows])]) for key, rows in joined)
    located = (Locations(key, rows, offsets[rows]) for key, rows in certain)
    kept.exchange(located, getattr(overlay, field), numbers, {})
    return kept


def _is_certain(offsets: Offsets, numbers: Numbers) -> NDArray[np.bool_]:
    """Marks the offsets that have one value, in whichever process and at whatever time."""
    _, firsts, places = np.unique(offsets, return_index=True, return_inverse=True)
    return ~np.isin(places, places[numbers != numbers[firsts][places]])

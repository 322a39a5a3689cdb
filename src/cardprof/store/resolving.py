"""Names a store's old windows, from files that have turned up since they were written."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cardprof.analysis.table import Column, Table, Unit
from cardprof.common.text import counted
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.raw_pb2 import Sums
from cardprof.results.index.summed import module_of
from cardprof.results.result import new_search
from cardprof.results.trace.arrays import Array
from cardprof.store import frames, leases, parts, schema
from cardprof.store.parts import FRAMES, SAMPLES, STACKS, Part
from cardprof.store.place import Place, StoreError, distrusting_rows
from cardprof.symbols.dwarf.lines import LineFinder
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.naming.namer import Namer
from cardprof.symbols.search.search import Search

_FIXED = (Kind.CUT, Kind.COMMAND, Kind.MARK, Kind.JIT, Kind.PYTHON)


_COLUMNS = [
    Column("named_samples", "Now named", Unit.COUNT),
    Column("unnamed_samples", "Still unnamed", Unit.COUNT),
    Column("module", "Module"),
]


class _Wanted(NamedTuple):
    """The offsets to name in one module, which the store describes as `code`."""

    code: bytes
    module: Module
    offsets: Array


def resolve(
    url: str, settings: SearchSettings, cache: Path, progress: Callable[[str], None]
) -> Table:
    """Returns a row for each module that had frames without a name."""
    resolver = _Resolver(Place(url))
    resolver.resolve(settings, cache, progress)
    named, unnamed = resolver.named, resolver.unnamed
    rows = [
        {"module": module, "named_samples": named[module], "unnamed_samples": unnamed[module]}
        for module in sorted({*named, *unnamed}, key=lambda m: (-named[m], -unnamed[m], m))
    ]
    notes = [f"{counted(resolver.changed_windows, 'window')} got new names."]
    if rows:
        notes.append("A module with no samples here has only callers. Cut stacks stay cut.")
    return Table(_COLUMNS, rows, notes)


class _Resolver:
    """Looks for each distinct frame's name once. It never takes a name away."""

    def __init__(self, place: Place) -> None:
        self.named: Counter[str] = Counter()  # By module: the samples that got a name,
        self.unnamed: Counter[str] = Counter()  # and those that still have none.
        self.changed_windows = 0
        self._place = place
        self._found: dict[tuple[bytes, int], frames.Row | None] = {}

    def resolve(self, settings: SearchSettings, cache: Path, say: Callable[[str], None]) -> None:
        if not parts.listed(self._place):
            raise StoreError(f"{self._place.url} has no windows")
        with (
            leases.held(self._place, is_required=True),
            tempfile.TemporaryDirectory(prefix="cardprof-") as empty,
            new_search(settings, Path(empty), cache) as search,
        ):
            found = parts.current(parts.listed(self._place))
            for number, part in enumerate(found, 1):
                say(f"resolving part {number:,} of {len(found):,}")
                self._resolve(part, search)

    def _resolve(self, part: Part, search: Search) -> None:
        source = f"the store's part {part.name(FRAMES)}"
        with distrusting_rows(source):
            rows = self._place.read(part.name(FRAMES)).to_pylist()
            lacking = [row for row in rows if row["reason"]]
            wanted = self._not_yet_sought(lacking)
        if lacking:
            self._search_for(wanted, search)
            with distrusting_rows(source):
                self._rename(part, rows, lacking)

    def _rename(self, part: Part, rows: list[frames.Row], lacking: list[frames.Row]) -> None:
        """Writes the part again if any of the `lacking` among its frames now has a name."""
        place = self._place
        samples, stacks = place.read(part.name(SAMPLES)), place.read(part.name(STACKS))
        hashes, bounds = frames.listed(stacks)
        leaves = dict(zip(stacks["stack_hash"].to_pylist(), hashes[bounds[1:] - 1], strict=True))
        counts: Counter[int] = Counter()
        for row in samples.select(["stack_hash", "samples"]).to_pylist():
            counts[int(leaves[row["stack_hash"]])] += row["samples"]
        for row in lacking:
            row |= self._found[row["code"], row["offset"]] or {}
            tally = self.unnamed if row["reason"] else self.named
            tally[str(row["module"])] += counts[row["frame_hash"]]
        if not all(row["reason"] for row in lacking):
            table = schema.table_of_rows(FRAMES, rows)
            # The frames come last, so that a run that was interrupted is taken up again.
            for name, new in (frames.with_names(samples, stacks, table) | {FRAMES: table}).items():
                place.write(part.name(name), schema.as_file(new))
            self.changed_windows += part.last - part.first + 1

    def _not_yet_sought(self, rows: list[frames.Row]) -> list[_Wanted]:
        wanted: dict[bytes, list[int]] = defaultdict(list)
        for row in rows:
            if (key := (row["code"], row["offset"])) not in self._found:
                self._found[key] = None
                wanted[row["code"]].append(row["offset"])
        return [
            _Wanted(code, module_of(Sums.Module.FromString(code)), np.array(offsets, np.int64))
            for code, offsets in wanted.items()
        ]

    def _search_for(self, wanted: list[_Wanted], search: Search) -> None:
        with closing(Namer(search)) as namer, closing(LineFinder(search)) as finder:
            for code, module, signed in wanted:
                if module.kind in _FIXED:
                    continue
                listed, offsets = signed.tolist(), signed.view(np.uint64)
                functions = namer.functions(module, offsets)
                if any(function.explanation < 0 for function in functions):
                    chains = finder.chains(module, offsets, {})
                    for offset, function, chain in zip(listed, functions, chains, strict=True):
                        if function.explanation < 0:
                            self._found[code, offset] = frames.named(function, None, chain)

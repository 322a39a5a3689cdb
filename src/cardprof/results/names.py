"""The overlays on an index: each location's function, and, when first asked for, its lines."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from cardprof.common.errors import DamagedFile
from cardprof.results import checksummed, spinning, variants
from cardprof.results.found.folder import FoundFolder
from cardprof.results.found.kept import LINES, NAMES
from cardprof.results.index.callers import callers_of
from cardprof.results.index.index import Index
from cardprof.results.trace.arrays import groups
from cardprof.symbols.model import Attempt, Explanation, Function, Module, Rank, SourceFrame

if TYPE_CHECKING:
    from cardprof.symbols.search.search import Search

Progress = Callable[[str], None]


class Names(Struct):
    """Each location's function, and the explanations of those that have no name."""

    stamp: str  # Of the index that it belongs to.
    functions: list[Function]
    numbers: bytes  # For each location, its function.
    explanations: list[Explanation]
    rejected: list[tuple[str, Attempt]]  # By module, whether or not it got its names elsewhere.

    @property
    def function_of_location(self) -> NDArray[np.uint32]:
        return np.frombuffer(self.numbers, np.uint32)

    def unnamed_samples(self, index: Index) -> int:
        is_unnamed = np.array([function.explanation >= 0 for function in self.functions], bool)
        return int(index.self_samples[is_unnamed[self.function_of_location]].sum())


class Lines(Struct):
    """Each location's source lines."""

    stamp: str  # Of the index that it belongs to.
    chains: list[tuple[SourceFrame, ...]]  # Innermost first; more than one frame if inlined.
    numbers: bytes  # For each location, its chain.
    problems: dict[str, str]  # By module name: why its lines are missing.

    @property
    def chain_of_location(self) -> NDArray[np.uint32]:
        return np.frombuffer(self.numbers, np.uint32)


Overlay = TypeVar("Overlay", Names, Lines)


def _path(index: Index, kind: type[Overlay]) -> Path:
    return index.folder / kind.__name__.lower()


def load(index: Index, kind: type[Overlay]) -> Overlay | None:
    """Returns the index's overlay of this kind, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, msgspec.DecodeError):
        overlay = msgspec.msgpack.decode(checksummed.read(_path(index, kind)), type=kind)
        is_complete = len(overlay.numbers) == 4 * len(index.locations)
        if overlay.stamp == index.summary.stamp and is_complete:
            return overlay
    return None


def _store(index: Index, overlay: Overlay) -> None:
    checksummed.write(_path(index, type(overlay)), msgspec.msgpack.encode(overlay))


def restore_kept(index: Index, kept: FoundFolder) -> None:
    """Writes the kept names and lines again from the index, if they are missing or damaged."""
    if not kept.has(NAMES) and (names := load(index, Names)):
        kept.exchange(NAMES, index, names.functions, names.function_of_location.copy(), {})
    if not kept.has(LINES) and (lines := load(index, Lines)):
        kept.exchange(LINES, index, lines.chains, lines.chain_of_location.copy(), {})


def _by_module(
    index: Index, is_wanted: NDArray[np.bool_]
) -> Iterator[tuple[Module, NDArray[np.intp], NDArray[np.uint64]]]:
    """Yields each module with the rows of its wanted locations, and their offsets."""
    rows = np.flatnonzero(is_wanted)
    # Short keys are sorted by radix.
    modules = index.locations["module"][rows].astype(np.min_scalar_type(len(index.modules)))
    for group in groups(modules):
        yield index.modules[modules[group[0]]], rows[group], index.locations["offset"][rows[group]]


def resolve_names(index: Index, search: "Search", progress: Progress, kept: FoundFolder) -> Names:
    """Names each location from what the search finds or what was kept, and stores the names."""
    from cardprof.symbols.naming.namer import (  # Opening a result needs neither.
        Namer,
        only_function,
    )

    namer = Namer(search)
    functions: dict[Function, int] = {}
    modules = index.locations["module"].astype(np.uint32)
    is_used = np.zeros(len(index.modules), bool)
    is_used[modules[index.is_in_a_stack]] = True
    only_functions = (
        used and only_function(m) for m, used in zip(index.modules, is_used.tolist(), strict=True)
    )
    known = np.array([functions.setdefault(f, len(functions)) if f else -1 for f in only_functions])
    numbers = np.maximum(known, 0).astype(np.uint32)[modules]
    with closing(namer):
        for module, rows, offsets in _by_module(index, index.is_in_a_stack & (known < 0)[modules]):
            progress(f"naming {module.name}")
            representatives = rows[namer.representatives(module, offsets)]
            named = rows[is_named := representatives == rows]
            callers = partial(callers_of, index, rows, representatives)
            is_only_caller = index.self_samples[named] == 0
            found = namer.functions(module, offsets[is_named], is_only_caller, callers)
            numbers[named] = [functions.setdefault(function, len(functions)) for function in found]
            numbers[rows] = numbers[representatives]
    values = list(functions)
    kept.exchange(NAMES, index, values, numbers, namer.ranks)
    variants.mark_sampled(index, values, numbers)
    spinning.mark(index, search, values, numbers)
    explanations, rejected = list(namer.explanations), list(namer.rejected)
    rejected += [(f"the search of {folder}", tried) for folder, tried in search.places.unreadable()]
    names = Names(index.summary.stamp, values, numbers.tobytes(), explanations, rejected)
    _path(index, Lines).unlink(missing_ok=True)
    shutil.rmtree(index.derived, ignore_errors=True)
    _store(index, names)
    return names


def adopt(index: Index, names: Names, lines: Lines, kept: FoundFolder) -> None:
    """Stores and keeps overlays that were found elsewhere, without any search."""
    kept.exchange(NAMES, index, list(names.functions), names.function_of_location.copy(), {})
    kept.exchange(LINES, index, list(lines.chains), lines.chain_of_location.copy(), {})
    _store(index, names)
    _store(index, lines)


def resolve_lines(
    index: Index,
    names: Names,
    search: "Search",
    progress: Progress,
    kept: FoundFolder,
    is_wanted: NDArray[np.bool_] | None = None,
) -> Lines:
    """Gives each location the lines that the search finds or that were kept, and stores them."""
    from cardprof.results import program_files  # Opening a result does not need it.

    values, numbers, problems, ranks = _find_lines(
        index, names, index.is_in_a_stack if is_wanted is None else is_wanted, search, progress
    )
    supplied = kept.exchange(LINES, index, values, numbers, ranks)
    values = program_files.renamed(values, numbers, names.functions, names.function_of_location)
    left = dict(item for key, some in problems if key not in supplied for item in some.items())
    lines = Lines(index.summary.stamp, values, numbers.tobytes(), left)
    with suppress(OSError):  # A read-only result only has to do this again.
        _store(index, lines)
    return lines


def keep_new_lines(
    index: Index,
    names: Names,
    search: "Search",
    progress: Progress,
    kept: FoundFolder,
    is_rebuilt: bool,
) -> None:
    """Reads and keeps the lines that only the user's files give, since those may soon be gone.

    Reading DWARF is slow, so a module is left out if its lines are kept already. That does not hold
    for an index that `is_rebuilt`, whose stacks may have new locations.
    """
    from cardprof.symbols.search import holders
    from cardprof.symbols.search.search import Search

    settings = search.places.settings
    if not (settings.dirs or settings.firmware or settings.assumed):
        return
    done = set() if is_rebuilt else kept.read(LINES).keys()
    may_be_new = np.array([bool(key := module.key) and key not in done for module in index.modules])
    is_candidate = index.is_in_a_stack & may_be_new[index.locations["module"]]
    is_wanted = np.zeros(len(index.locations), bool)
    with Search(search.places.without_servers()) as local:
        for module, rows, offsets in _by_module(index, is_candidate):
            with suppress(DamagedFile, OSError):  # A command that shows lines reports this.
                is_wanted[rows] = holders.has_lines_from_user(module, offsets, local)
        if is_wanted.any():
            found = _find_lines(index, names, is_wanted, local, progress)
            kept.exchange(LINES, index, found.chains, found.numbers, found.ranks)


class _FoundLines(NamedTuple):
    chains: list[tuple[SourceFrame, ...]]  # The distinct ones.
    numbers: NDArray[np.uint32]  # For each location, its chain.
    problems: list[tuple[bytes, dict[str, str]]]  # With the key of the module that has them.
    ranks: dict[bytes, Rank]


def _find_lines(
    index: Index, names: Names, is_wanted: NDArray[np.bool_], search: "Search", progress: Progress
) -> _FoundLines:
    from cardprof.symbols.dwarf.lines import LineFinder
    from cardprof.symbols.naming.spellings import is_singled_out

    is_folded = np.array(list(map(is_singled_out, names.functions)), bool)
    finder = LineFinder(search)
    chains: dict[tuple[SourceFrame, ...], int] = {(): 0}
    problems: list[tuple[bytes, dict[str, str]]] = []
    numbers = np.zeros(len(index.locations), np.uint32)
    try:
        for module, rows, offsets in _by_module(index, is_wanted):
            progress(f"reading the lines of {module.name}")
            functions = names.function_of_location[rows]
            folded = np.flatnonzero(is_folded[functions]).tolist()
            meant = {int(offsets[n]): names.functions[functions[n]].name for n in folded}
            numbers[rows] = [
                chains.setdefault(c, len(chains)) for c in finder.chains(module, offsets, meant)
            ]
            problems.append((module.key, finder.problems))
            finder.problems = {}
    finally:
        finder.close()
    return _FoundLines(list(chains), numbers, problems, finder.ranks)

"""What `annotate` shows: some listings, and the notes that concern them all."""

from collections import Counter
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from cardprof.analysis import advice
from cardprof.analysis.code import sentences, tables
from cardprof.analysis.code.builder import Builder
from cardprof.analysis.code.every_kernel import Kernels, Wanted, in_binary
from cardprof.analysis.code.listing import Listing
from cardprof.analysis.code.part import Lines
from cardprof.analysis.code.reader import Ambiguous, NoCode, Reader, Unknown
from cardprof.analysis.profile.gaps import CUT
from cardprof.analysis.select.selection import Selection, matches
from cardprof.analysis.table import Table
from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.text import counted
from cardprof.results.result import Result
from cardprof.symbols.code.program_binary import MAX_BINARY_BYTES
from cardprof.symbols.model import CUT_STACK, DEVICE, Function, Module
from cardprof.symbols.search.search import Search


@dataclass
class Annotation:
    """The listings of one or more functions, with their common notes."""

    listings: list[Listing]
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)  # Of the advice rules that crashed.

    def __post_init__(self) -> None:
        self._builds = Counter(listing.function.name for listing in self.listings)

    def builds_of(self, listing: Listing) -> int:
        return self._builds[listing.function.name]

    def keep_build(self, number: int | None) -> None:
        if number is None:
            return
        if not (kept := [listing for listing in self.listings if listing.build == number]):
            most = counted(max(self._builds.values(), default=0), "build")
            raise CardprofError(f"there is no build {number}: it has {most}")
        self.listings = kept

    def table(
        self,
        view: str = "mixed",
        lines: Lines | None = None,
        top: int | None = None,
        with_headers: bool = False,
    ) -> Table:
        """Returns one of `tables.VIEWS` for all the listings. With `top`, the hottest is first."""
        whole = Table([], [])
        for listing in self.listings:
            shown = "source" if listing.is_python and view in ("mixed", "assembly") else view
            table = tables.VIEWS[shown](listing, lines.rows(listing) if lines else None)
            whole.columns = table.columns
            head = tables.header(listing) if with_headers else {}
            whole.rows += [head | row for row in table.rows] if head else table.rows
            first = lines.sentence(listing) if lines else sentences.hottest_loop(listing)
            label = ""
            if len(self.listings) > 1:
                label = f"{listing.function.name}, build {listing.build}: "
            if view != "builds" or listing.no_code:
                whole.notes += [label + note for note in (first, *sentences.notes(listing)) if note]
        if top:
            whole.rows.sort(key=lambda row: -row["samples"])
        whole.notes += self.notes
        whole.failures = self.failures
        return whole


def _matcher(name: str | None) -> Wanted:
    return lambda candidate: name is None or matches("function", ("", candidate, ""), [name])


def _numbered(listings: list[Listing]) -> list[Listing]:
    """Sorts the listings by name, and numbers each name's builds from the hottest."""
    listings.sort(
        key=lambda each: (each.function.name, -each.counts.share_of_whole, not each.origin.ran)
    )
    numbers: Counter[str] = Counter()
    for listing in listings:
        numbers[listing.function.name] += 1
        listing.build = numbers[listing.function.name]
    return listings


def _one_function(listings: list[Listing], name: str, known: Collection[str]) -> list[Listing]:
    if not listings:
        raise Unknown(name, known)
    exact = [listing for listing in listings if listing.function.name == name]
    if len(choices := dict.fromkeys(listing.function for listing in exact or listings)) > 1:
        raise Ambiguous(name, list(choices))
    return exact or listings


def _unsampled(reader: Reader, wanted: Wanted, sampled: list[Listing], as_ir: bool) -> Annotation:
    """Returns the `sampled` listings together with those of the kernels that have no samples."""
    listings, notes = list(sampled), []
    for kernels in (Kernels(reader, card) for card in reader.cards):
        listings += (
            kernels.intermediate(wanted) if as_ir else kernels.machine_code(wanted, listings)
        )
        notes += kernels.notes
    return Annotation(_numbered(listings), notes)


def _about_mark(mark: Module) -> str:
    why, step = mark.why, "--callers` with its name shows the functions in which it arose"
    if mark.name == CUT_STACK:
        why, step = CUT, "--top-down` shows the frames that were found below it"
    reason = f" ({why.reason})" if why else ""
    return f"{mark.name} is a mark and not code{reason}; `cardprof report {step}"


def _why_no_code(reader: Reader, command: Function) -> str:
    """Returns why something that a device ran has no listing."""
    if not command.is_kernel:
        return f"the transfer {command.name} has no code"
    if any(event.is_gpu for card in reader.cards for event in card.index.summary.events):
        return (
            f"the kernel {command.name} ran, but no sample of the GPU fell in it, and code is "
            "found through its samples; run it for longer, or lower --gpu-interval"
        )
    if any(card.index.trace.lists.gpus for card in reader.cards):
        return (
            f"the kernel {command.name} ran, but a GPU's code is recorded only by --analysis "
            "gpu-hotspots"
        )
    return f"the kernel {command.name} ran, but neither a sample in it nor its build was recorded"


def of_function(
    result: Result,
    selection: Selection,
    function: Function | str,
    build: int | None = None,
    as_ir: bool = False,
    program_source: Path | None = None,
) -> Annotation:
    """Returns the listings of one function's builds, with the advice on them.

    It raises `reader.Ambiguous`, which has the choices, `reader.Unknown` or `reader.NoCode`.
    """
    name = function if isinstance(function, str) else function.name
    with Reader(result, selection, program_source) as reader:
        if mark := reader.mark(name):
            raise NoCode(_about_mark(mark))
        if isinstance(function, Function) and function.module == DEVICE:
            raise NoCode(_why_no_code(reader, function))
        try:
            found = Annotation([] if as_ir else reader.listings(function))
            known: set[str] = set()
        except Unknown as error:  # A kernel that never ran is in no stack.
            found, known = Annotation([]), set(error.known)
        if not found.listings:
            found = _unsampled(reader, _matcher(name), [], as_ir)
            known.update(*(Kernels(reader, card).names for card in reader.cards))
            if as_ir and not known:
                raise CardprofError("--ir is for OpenCL kernels, and no OpenCL build was traced")
            if not found.listings and (command := reader.command(name)):
                raise NoCode(" ".join([_why_no_code(reader, command), *found.notes]))
            if not found.listings:  # It may be in a file that could not be read.
                raise Unknown(name, known, found.notes)
            found = Annotation(_one_function(found.listings, name, known), found.notes)
    found.failures = advice.mark(result, selection, found.listings)
    found.notes += reader.selected.notes
    found.keep_build(build)
    return found


def of_all_kernels(
    result: Result, selection: Selection, as_ir: bool = False, program_source: Path | None = None
) -> Annotation:
    """Every kernel of every program that was built, whether or not it ran."""
    patterns = [*selection.patterns.get("function", ()), *selection.patterns.get("kernel", ())]

    def wanted(name: str) -> bool:
        return not patterns or matches("function", ("", name, ""), patterns)

    with Reader(result, selection, program_source) as reader:
        known = (function for card in reader.cards for function in card.names.functions)
        functions = {f: 0 for f in known if f.is_kernel and f.module != DEVICE}
        chosen = (f for f in functions if wanted(f.name) and not as_ir)
        sampled, failures = [], []
        for listings in map(reader.listings, chosen):
            failures += advice.mark(result, selection, listings)
            sampled += listings
        for listing in sampled:
            listing.origin.ran = True
        found = _unsampled(reader, wanted, sampled, as_ir)
        builds = [build for card in reader.cards for build in reader.programs(card).builds]
    found.failures = list(dict.fromkeys(failures))
    if failed := sum(bool(build.status) for build in builds):
        found.notes.append(f"{counted(failed, 'build')} failed: see `cardprof kernels --builds`.")
    if not builds:
        found.notes.append(
            "No OpenCL build was traced, so only kernels that were sampled or loaded are known."
            if found.listings
            else "There are no kernels: no OpenCL build was traced, and none was sampled."
        )
    found.notes += reader.selected.notes
    return found


def of_binary(
    path: Path,
    search: Search,
    name: str | None,
    as_ir: bool = False,
    program_source: Path | None = None,
) -> Annotation:
    """One function of a saved program binary, or, without a name, all of them."""
    if path.exists() and not path.is_file():
        raise CardprofError(f"{path} is not a file; for a result, leave out --binary")
    if path.stat().st_size > MAX_BINARY_BYTES:
        raise CardprofError(f"{path} is larger than the limit of {MAX_BINARY_BYTES >> 30} GiB")
    with closing(Builder(search, None, program_source)) as builder:
        try:
            listings, known, notes = in_binary(builder, path, _matcher(name), as_ir)
        except DamagedFile as error:
            raise CardprofError(f"cannot read {path}: {error}") from None
    listings = listings if name is None else _one_function(listings, name, known)
    return Annotation(_numbered(listings), notes if listings else [f"{path} has no kernels."])

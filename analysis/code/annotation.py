"""What `annotate` shows: some listings, and the notes that concern them all."""

from collections import Counter
from dataclasses import dataclass, field

from cardprof.analysis import remarks
from cardprof.analysis.code import sentences, tables
from cardprof.analysis.code.listing import Listing
from cardprof.analysis.code.part import Lines
from cardprof.analysis.code.reader import Reader
from cardprof.analysis.selection import Selection
from cardprof.analysis.table import Table
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.results.result import Result
from cardprof.symbols.model import Function


@dataclass
class Annotation:
    listings: list[Listing]
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._builds = Counter(listing.function.name for listing in self.listings)

    def builds_of(self, listing: Listing) -> int:
        return self._builds[listing.function.name]

    def keep_build(self, number: int) -> None:
        if not (kept := [listing for listing in self.listings if listing.build == number]):
            most = counted(max(self._builds.values(), default=0), "build")
            raise CardprofError(f"there is no build {number}: it has {most}")
        self.listings = kept

    def table(
        self, view: str = "mixed", lines: Lines | None = None, top: int | None = None
    ) -> Table:
        """One of `tables.VIEWS`, for all the listings. With `top`, the hottest rows are first."""
        whole = Table([], [])
        for listing in self.listings:
            table = tables.VIEWS[view](listing, lines.rows(listing) if lines else None)
            whole.columns = table.columns
            whole.rows += table.rows
            own = [lines.sentence(listing) if lines else sentences.hottest_loop(listing)]
            label = f"{listing.function.name}, build {listing.build}: " * (len(self.listings) > 1)
            whole.notes += [label + note for note in own + sentences.notes(listing) if note]
        if top:
            whole.rows.sort(key=lambda row: -row["samples"])
        whole.notes += self.notes
        return whole


def of_function(
    result: Result, selection: Selection, function: Function | str, build: int | None = None
) -> Annotation:
    """Raises `reader.Ambiguous`, which has the choices, or `reader.Unknown`."""
    with Reader(result, selection) as reader:
        found = Annotation(reader.listings(function))
    found.notes += reader.selected.notes + remarks.on_losses(result)
    if build:
        found.keep_build(build)
    return found

"""The viewer's source view: one function's lines beside its instructions."""

import math
from dataclasses import dataclass, replace

from cardprof.analysis.code import annotation, sentences, tables
from cardprof.analysis.code.annotation import Annotation
from cardprof.analysis.code.listing import Listing
from cardprof.analysis.code.locating import Located, Named, holder, locate
from cardprof.analysis.code.reader import Ambiguous, NoCode, Unknown
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Row, Table
from cardprof.common.errors import CardprofError
from cardprof.queries import options
from cardprof.queries.request import ProfileRequest
from cardprof.results.result import Result
from cardprof.symbols.model import DEVICE, DYNAMIC

_UNUSED_BY_THE_PAGE = ("function", "module", "build", "bytes", "period", "skid_from")


@dataclass(frozen=True, kw_only=True)
class SourceAndAssembly(ProfileRequest):
    """Show one build of a function, as one row that has its lines and its instructions.

    If the name is ambiguous, the row has only the `choices`. If it is that of a mark or of a kernel
    whose code was not recorded, it has only `nothing`, which says so, and `kernel`.
    """

    function: str = options.text("FUNCTION", "The function or kernel.", default="")
    module: str = options.text("NAME", "The function's module.", default="")
    where: str = options.text("PLACE", "Choose among functions of the same name.", default="")
    file: str = options.text("FILE", "Show the function that has this file's line.", default="")
    line: int = options.number("N", int, 0, math.inf, "That line.", default=0)
    build: int = options.number("N", int, 0, math.inf, "Show this build.", default=0)

    def table(self, result: Result) -> Table:
        located = locate(
            result, Named(self.function, self.module, self.where, self.file, self.line)
        )
        if not (located or self.function):
            raise CardprofError(f"no recorded code is at {self.file}:{self.line}")
        name = located.function.name if located else self.function
        kernel = name if _was_launched(result, name) and self._may_be_kernel(located) else None
        selection, notes = self.selection, []
        is_command = kernel and (not located or self.module == DEVICE)
        if is_command and (event := select(result, selection)).derived:
            selection = replace(selection, event=None)
            notes.append(f"{event.event} has one time for a whole kernel, so this shows samples.")
        try:
            found, located = self._found(result, selection, located)
        except Ambiguous as error:
            choices = [
                {"function": choice.name, "module": choice.module, "where": choice.where}
                for choice in error.choices
            ]
            return Table([], [{"choices": choices}])
        except NoCode as error:
            return Table([], [{"nothing": str(error), "kernel": kernel}])
        builds, notes = found.listings, [located.note if located else "", *notes]
        listing = builds[min(self.build, len(builds)) - 1] if self.build else self._first(builds)
        row = _shown(listing, builds) | {"kernel": kernel, "said": list(filter(None, notes))}
        if located and located.place:
            row["place"] = {"file": located.place.file, "line": located.place.line}
        told = {
            *_changed(listing),
            f"No code: {listing.no_code}.",
            f"No lines: {listing.no_lines}.",
        }
        notes = [sentences.hottest_loop(listing), *sentences.notes(listing), *found.notes]
        return Table([], [row], [n for n in notes if n and n not in told], found.failures)

    def _may_be_kernel(self, located: Located | None) -> bool:
        return located.function.is_kernel if located else self.module in ("", DEVICE, DYNAMIC)

    def _first(self, builds: list[Listing]) -> Listing:
        """Returns the hottest build, of the variant that was named if there is one."""
        return next((each for each in builds if each.function.where == self.where), builds[0])

    def _found(
        self, result: Result, selection: Selection, located: Located | None
    ) -> tuple[Annotation, Located | None]:
        """A bare name that no function has may be that of an inlined one, as in a finding."""
        try:
            return self._annotation(result, selection, located), located
        except Unknown:
            if not (located := holder(result, Named(self.function))):
                raise
        return self._annotation(result, selection, located), located

    def _annotation(
        self, result: Result, selection: Selection, located: Located | None
    ) -> Annotation:
        try:
            wanted = located.function if located else self.function
            return annotation.of_function(result, selection, wanted)
        except Ambiguous as error:
            # A bare name comes from a launch, and the host may have a stub of the same name.
            if len(kernels := [choice for choice in error.choices if choice.is_kernel]) != 1:
                raise
            return annotation.of_function(result, selection, kernels[0])


def _was_launched(result: Result, name: str) -> bool:
    known = (function for card in result.cards for function in card.names.functions)
    return any(f.name == name and f.module == DEVICE and f.is_kernel for f in known)


def _shown(listing: Listing, builds: list[Listing]) -> Row:
    has_assembly = not listing.is_python and (listing.instructions or listing.intermediate)
    instructions = tables.instructions(listing).rows if has_assembly else []
    return {
        "title": sentences.title(listing, len(builds)),
        "build": listing.build,
        "builds": list(map(tables.header, builds)),
        "lines": list(map(_for_the_page, tables.source(listing).rows)),
        "instructions": list(map(_for_the_page, instructions)),
        "is_python": listing.is_python,
        "noun": listing.counts.noun,
        "no_code": listing.no_code,
        "no_lines": listing.no_lines,
        "changed": _changed(listing),
    }


def _changed(listing: Listing) -> list[str]:
    """Returns the notes on the files whose text is shown, but which have changed."""
    return [each.note for each in listing.sources.values() if each.lines and each.note]


def _for_the_page(row: Row) -> Row:
    """Returns the row with its addresses as text, since JavaScript's numbers lack the bits."""
    row = {key: value for key, value in row.items() if key not in _UNUSED_BY_THE_PAGE}
    if "address" in row:
        return row | {"address": "" if row["address"] is None else hex(row["address"])}
    return row | {"addresses": list(map(hex, row["addresses"]))}

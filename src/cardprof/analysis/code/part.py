"""A range of source lines within a function."""

import re
from dataclasses import dataclass
from typing import Self

from cardprof.analysis.code import tables
from cardprof.analysis.code.listing import Listing
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.symbols.disassembly.instruction import Flow

_SPELLING = re.compile(r"(?:(.*?[^\s\d:-].*?)\s*:)??\s*(\d{1,9})(?:\s*[:-]\s*(\d{1,9}))?")


@dataclass(frozen=True)
class Lines:
    """The source lines that `annotate --lines` asks for."""

    first: int
    last: int
    file: str = ""  # How its path ends. Empty for the file that the function is in.

    @classmethod
    def parse(cls, spelled: str) -> Self:
        """Reads A:B or FILE:A:B. It raises ValueError for anything else."""
        match = _SPELLING.fullmatch(spelled.strip())
        if not match or not 0 < int(match[2]) <= int(match[3] or match[2]):
            raise ValueError(f"{spelled!r} is not A:B or FILE:A:B, such as 10:25, with A first")
        return cls(int(match[2]), int(match[3] or match[2]), match[1] or "")

    def _paths(self, listing: Listing) -> list[str]:
        if not self.file:
            return [listing.main_file] if listing.main_file else []
        return [
            path
            for path, source in listing.sources.items()
            if self.file in (path, source.name) or path.endswith("/" + self.file.removeprefix("./"))
        ]

    def rows(self, listing: Listing) -> set[int]:
        """Returns the rows at these lines, including those that were inlined there."""
        paths = self._paths(listing)
        return {
            row
            for row, chain in enumerate(listing.frames)
            if any(f.file in paths and self.first <= f.line <= self.last for f in chain)
        }

    def sentence(self, listing: Listing) -> str:
        """Returns the note that sums up these lines."""
        rows, counts, paths = sorted(self.rows(listing)), listing.counts, self._paths(listing)
        name = tables.file_name(listing, paths[0]) if paths else self.file
        which = f"Lines {self.first}-{self.last}"
        if name:
            which += f" of {name}"
        if not rows:
            known = tables.place_of(listing, range(len(listing.instructions)))
            return f"{which} have no code here." + (f" The function has {known}." if known else "")
        sentence = f"{which}: {counted(len(rows), 'instruction')}"
        if listing.events:
            sentence += (
                f", {counted(int(counts.samples[rows].sum()), counts.noun)}, "
                f"{percent(listing.share(rows))} of the function, "
                f"{percent(counts.weights[rows].sum() / counts.whole)} of all"
            )
        if counts.time_ns is not None:
            sentence += f", {counts.time_ns[rows].sum() / 1e6:,.1f} ms of CPU time"
        if counts.has_callees:
            return f"{sentence}, {counts.weights[rows].sum() / 1e6:,.1f} ms."
        calls = any(listing.instructions[row].flow == Flow.CALL for row in rows)
        return sentence + (", without the functions that they call." if calls else ".")

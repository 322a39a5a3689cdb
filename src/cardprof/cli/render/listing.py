"""Prints listings as text."""

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from cardprof.analysis.code import sentences, tables
from cardprof.analysis.code.listing import Listing
from cardprof.analysis.table import Row, percent
from cardprof.common.text import printable

_LEAD_ROWS = 60  # A longer loop is only named at the top.
_INSTRUCTION_WIDTH = 58
_LONGEST_LINE = 200
_MOST_STALLS = 3


def source_text(line: str | None) -> str:
    shown = (line or "").expandtabs(4).rstrip()
    return shown if len(shown) <= _LONGEST_LINE else shown[:_LONGEST_LINE] + "..."


class _Measures:
    """The columns on the left: a share and the samples, then the samples of each other event."""

    def __init__(self, listing: Listing, with_total: bool = False) -> None:
        self._others = list(listing.events)[1:]
        self._with_total = with_total
        self._titles: list[str] = []
        if listing.counts.samples.any() or self._others:
            shares = ["Share", "Total"] if with_total else ["Share"]
            self._titles = [*shares, f"{listing.counts.noun.capitalize()}s", *self._others]

    def _joined(self, cells: Sequence[str]) -> str:
        pairs = zip(cells, self._titles, strict=False)
        return "".join(cell.rjust(max(len(title), 6)) + "  " for cell, title in pairs)

    @property
    def titles(self) -> str:
        return self._joined(self._titles)

    @cached_property
    def blank(self) -> str:
        return " " * len(self.titles)

    def of(self, row: Row) -> str:
        if not (row["samples"] or self._others or self._with_total):
            return self.blank
        shares = [row["share"], *([row["total_share"]] if self._with_total else [])]
        counts = [row["samples"], *(row["events"][name]["samples"] for name in self._others)]
        return self._joined(
            [percent(share) if share else "" for share in shares]
            + [f"{count:,}" if count else "" for count in counts]
        )


def _stalls(row: Row) -> str:
    stalls = list(row.get("stalls", {}).items())
    total = sum(count for _, count in stalls)
    return ", ".join(f"{reason} {count / total:.0%}" for reason, count in stalls[:_MOST_STALLS])


def _marked(listing: Listing, row: Row) -> str:
    """Returns a row's file and line, with a question mark if the file may have changed."""
    source = listing.sources.get(row["file"])
    return f"{row['place']}{'?' if source and source.differs else ''}"


def assembly(listing: Listing, only: Collection[int] | None, with_source: bool) -> Iterator[str]:
    """Yields the instructions, block by block. `only` has the numbers of those to show."""
    rows = tables.instructions(listing, only).rows
    if not (rows and listing.instructions):
        return
    measures = _Measures(listing)
    width = max(len(f"{rows[-1]['address']:#x}"), len("Address"))
    skidded = {listing.instructions[row].address for row in sentences.skids(listing)}
    yield f"{measures.titles}{'Address':>{width}}  Instruction"
    block = place = None
    for row in rows:
        if row["block"] != block:
            block, place = row["block"], None
            yield _block_line(listing, block)
        calls = "".join(
            f"  [{call['function'] or 'code'} inlined at {call['place']}]"
            for call in row["inlined"]
        )
        if with_source and row["place"] and (row["place"], calls) != place:
            text = source_text((row["source"] or "").strip())
            yield f"{measures.blank}{_marked(listing, row)}  {text}".rstrip() + calls
        elif with_source and place and not row["place"]:
            yield f"{measures.blank}(no line)"
        place = (row["place"], calls) if row["place"] else None
        text = row["instruction"] or "(unknown)"
        if row["target"]:
            text += f"  <{row['target']}>"
        comments = [
            "" if with_source or not row["place"] else _marked(listing, row),
            _stalls(row),
            "^ skid?" if row["address"] in skidded else "",
        ]
        after = "  ".join(filter(None, comments))
        line = (
            f"{measures.of(row)}{row['address']:#{width}x}    {text:{_INSTRUCTION_WIDTH}}  {after}"
        )
        yield line.rstrip()
        yield from (f"{measures.blank}{'':{width}}    ! {finding}" for finding in row["findings"])


def _block_line(listing: Listing, number: int) -> str:
    block = listing.blocks[number]
    line = f"block {number}"
    if share := listing.share(block.rows):
        line += f" ({percent(share)})"
    if block.loop is not None:
        loop = listing.loops[block.loop]
        line += f", {'starts' if loop.head == number else 'in'} loop {block.loop}"
        if loop.head == number and (share := listing.share(listing.rows_of(block.loop))):
            line += f" ({percent(share)})"
        if loop.head == number and loop.parent is not None:
            line += f" within loop {loop.parent}"
    return line + ":"


def source(listing: Listing, only: Collection[int] | None) -> Iterator[str]:
    """Yields the source lines, file by file."""
    measures = _Measures(listing, with_total=True)
    yield f"{measures.titles}{'Line':>6}  Source"
    file, last = "", 0
    for row in tables.source(listing, only).rows:
        if not row["line"]:
            if row["samples"]:
                yield f"{measures.of(row)}{'':6}  (code without a line)"
            continue
        if row["file"] != file:
            found = listing.sources[file := row["file"]]
            yield f"{found.path or found.name}{' (may differ)' if found.differs else ''}:"
        elif row["line"] != last + 1:
            yield f"{measures.blank}{'...':>6}"
        last = row["line"]
        stalls = f"  [{reasons}]" if (reasons := _stalls(row)) else ""
        yield f"{measures.of(row)}{last:6}  {source_text(row['source'])}{stalls}".rstrip()
        yield from (f"{measures.blank}{'':6}  ! {finding}" for finding in row["findings"])


def lines(listing: Listing, view: str, only: Collection[int] | None) -> Iterator[str]:
    """Yields the lines of one view of a listing, starting with its hottest loop."""
    if listing.intermediate:
        yield from ("", *(printable(line.expandtabs()) for line in listing.intermediate))
        return
    if only is None and (sentence := sentences.hottest_loop(listing)):
        yield from ("", printable(sentence))
        assert listing.hottest_loop is not None
        rows = set(listing.rows_of(listing.hottest_loop, nested=False))
        if view != "source" and len(rows) <= _LEAD_ROWS < len(listing.instructions):
            yield from map(printable, assembly(listing, rows, view == "mixed"))
            yield from ("", "The whole function:")
    elif listing.instructions:
        yield ""
    has_source = listing.is_python or (view == "source" and listing.sources)
    body = source(listing, only) if has_source else assembly(listing, only, view == "mixed")
    yield from map(printable, body)

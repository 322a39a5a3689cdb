"""The views of a listing, as tables. A row's `share` is of its listing's samples."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence

from cardprof.analysis.code.listing import Listing
from cardprof.analysis.table import Column, Row, Table, Unit
from cardprof.symbols.disassembly import can_decode
from cardprof.symbols.disassembly.instruction import SCALABLE
from cardprof.symbols.model import SourceFrame

_NO_FRAME = SourceFrame("", "", 0)
_CONTEXT_LINES = 2
_LONGEST_GAP = 40  # Lines without code that are shown between two with some.
_MOST_SPANS = 3

_SHARE, _SAMPLES = Column("share", "Share", Unit.SHARE), Column("samples", "Samples", Unit.COUNT)
_PLACE = Column("place", "Source")
_ADDRESS, _LOOP = Column("address", "Address", Unit.ADDRESS), Column("loop", "Loop", Unit.NUMBER)


def _identity(listing: Listing) -> Row:
    function = listing.function
    return {"function": function.name, "module": function.module, "build": listing.build}


def measures(listing: Listing, rows: Sequence[int]) -> Row:
    """Returns the samples, shares and stalls of these instructions together."""
    counts, chosen = listing.counts, list(rows)
    row: Row = {
        "samples": int(counts.samples[chosen].sum()),
        "share": listing.share(chosen),
        "period": int(counts.weights[chosen].sum()),
    }
    if len(listing.events) > 1:
        row["events"] = {
            name: {
                "samples": int(of_event.samples[chosen].sum()),
                "share": float(of_event.shares[chosen].sum()),
            }
            for name, of_event in listing.events.items()
        }
    if listing.stalls:
        sums = {reason: int(by_row[chosen].sum()) for reason, by_row in listing.stalls.items()}
        row["stalls"] = {r: n for r, n in sorted(sums.items(), key=lambda p: -p[1]) if n}
    return row


def file_name(listing: Listing, path: str) -> str:
    source = listing.sources.get(path)
    return source.name if source else path.rpartition("/")[2]


def _located(listing: Listing, frame: SourceFrame) -> Row:
    source = listing.sources.get(frame.file)
    is_known = frame.file and frame.line
    return {
        "file": frame.file or None,
        "line": frame.line or None,
        "place": f"{file_name(listing, frame.file)}:{frame.line}" if is_known else None,
        "source": source.lines.get(frame.line) if source else None,
    }


def place_of(listing: Listing, rows: Sequence[int]) -> str | None:
    """Returns text such as `a.cl:7-9`: the lines of each inlined function, the hottest first."""
    lines: dict[tuple[str, str], set[int]] = defaultdict(set)
    weights: dict[tuple[str, str], float] = defaultdict(float)
    for row in rows:
        if (chain := listing.frames[row]) and chain[0].line:
            lines[home := (chain[0].file, chain[0].function)].add(chain[0].line)
            weights[home] += listing.counts.weights[row]
    spans = []
    for home in sorted(lines, key=lambda key: -weights[key])[:_MOST_SPANS]:
        first, last = min(lines[home]), max(lines[home])
        numbers = f"{first}-{last}" if last > first else str(first)
        spans.append(f"{file_name(listing, home[0])}:{numbers}")
    if len(lines) > len(spans):
        spans.append("...")
    return ", ".join(spans) or None


def instructions(listing: Listing, only: Collection[int] | None = None) -> Table:
    """Returns a row for each instruction, in order of address. `only` has the rows to keep."""
    table_rows = []
    identity, counts = _identity(listing), listing.counts
    is_sampled = sum((event.samples for event in listing.events.values()), counts.samples).tolist()
    unsampled = measures(listing, [])
    for row, instruction in enumerate(listing.instructions):
        if only is not None and row not in only:
            continue
        chain = listing.frames[row] or (_NO_FRAME,)
        skids = listing.before(row) if is_sampled[row] and counts.may_skid else ()
        table_rows.append(
            {
                **identity,
                "address": instruction.address,
                "bytes": instruction.code.hex(),
                "instruction": instruction.text or None,
                "target": listing.targets.get(row),
                "block": listing.block_of[row],
                "loop": listing.loop_of[row],
                **(measures(listing, [row]) if is_sampled[row] else unsampled),
                "skid_from": [listing.instructions[n].address for n in skids],
                **_located(listing, chain[0]),
                # Each inlined function, the innermost first, and where it was called.
                "inlined": [
                    {"function": inner.function or None, **_located(listing, outer)}
                    for inner, outer in itertools.pairwise(chain)
                ],
                "findings": listing.findings.get(instruction.address, []),
            }
        )
    if not listing.instructions:  # A kernel without machine code must not vanish from the table.
        blank: Row = dict.fromkeys(("address", "bytes", "target", "block", "loop"))
        blank |= _located(listing, _NO_FRAME) | {"skid_from": [], "inlined": [], "findings": []}
        texts: list[str | None] = [*listing.intermediate] or [None]
        table_rows = [{**identity, **blank, "instruction": text, **unsampled} for text in texts]
    columns = [_SHARE, _SAMPLES, _ADDRESS, Column("instruction", "Instruction"), _PLACE]
    return Table(columns, table_rows)


def source(listing: Listing, only: Collection[int] | None = None) -> Table:
    """Each line with code, and those around them. The function's own file is first.

    `total_share` also has the code that was inlined at the line.
    """
    innermost: dict[tuple[str, int], list[int]] = defaultdict(list)
    total: dict[tuple[str, int], list[int]] = defaultdict(list)
    for row, chain in enumerate(listing.frames):
        if only is None or row in only:
            places = [(frame.file, frame.line) if frame.line else ("", 0) for frame in chain]
            innermost[places[0] if places else ("", 0)].append(row)
            for place in dict.fromkeys(reversed([p for p in places if p[1]])):
                total[place].append(row)
    by_file: dict[str, list[int]] = defaultdict(list)
    for path, line in total:
        by_file[path].append(line)
    shown = [
        (path, line)
        for path in sorted(by_file, key=lambda path: path != listing.main_file)
        for line in _with_context(sorted(by_file[path]), listing, path)
    ]
    table_rows = []
    if ("", 0) in innermost:  # The instructions that have no line.
        shown.append(("", 0))
    for place in shown:
        rows = innermost.get(place, [])
        addresses = [listing.instructions[row].address for row in rows]
        findings = (text for at in addresses for text in listing.findings.get(at, ()))
        table_rows.append(
            {
                **_identity(listing),
                **_located(listing, SourceFrame("", *place)),
                **measures(listing, rows),
                "total_share": listing.share(total.get(place, rows)),
                "addresses": addresses,
                "findings": list(dict.fromkeys(findings)),
            }
        )
    columns = [_SHARE, Column("total_share", "Total", Unit.SHARE), _SAMPLES]
    return Table([*columns, Column("place", "Line"), Column("source", "Source")], table_rows)


def _with_context(lines: list[int], listing: Listing, path: str) -> list[int]:
    known = listing.sources[path].lines if path in listing.sources else {}
    shown = set(lines)
    for line, next_line in zip(lines, [*lines[1:], -1], strict=True):
        last = next_line if 0 < next_line - line <= _LONGEST_GAP else line + _CONTEXT_LINES
        shown.update(n for n in range(line - _CONTEXT_LINES, last + 1) if n in known)
    return sorted(shown)


def _part(listing: Listing, rows: Sequence[int]) -> Row:
    return {
        "instructions": len(rows),
        **measures(listing, rows),
        "place": place_of(listing, rows),
    }


def blocks(listing: Listing, only: Collection[int] | None = None) -> Table:
    table_rows = [
        {
            **_identity(listing),
            "block": number,
            "address": listing.instructions[block.rows[0]].address,
            "loop": block.loop,
            "successors": block.successors,
            **_part(listing, block.rows),
        }
        for number, block in enumerate(listing.blocks)
        if only is None or any(row in only for row in block.rows)
    ]
    columns = [_SHARE, _SAMPLES, Column("block", "Block", Unit.NUMBER), _ADDRESS, _LOOP]
    more = [Column("instructions", "Instructions", Unit.COUNT), Column("successors", "Goes to")]
    return Table([*columns, *more, _PLACE], table_rows)


def width(bits: int) -> str:
    return "scalable" if bits == SCALABLE else f"{bits}-bit" if bits else "scalar"


def loops(listing: Listing, only: Collection[int] | None = None) -> Table:
    """Returns a row for each loop, the hottest first.

    `share` leaves out the loops within, and `total_share` has them.
    """
    table_rows = []
    for number, loop in enumerate(listing.loops):
        rows = listing.rows_of(number, nested=False)
        if only is None or any(row in only for row in rows):
            table_rows.append(
                {
                    **_identity(listing),
                    "loop": number,
                    "parent": loop.parent,
                    "address": listing.instructions[listing.blocks[loop.head].rows[0]].address,
                    "blocks": loop.blocks,
                    **_part(listing, rows),
                    "total_share": listing.share(listing.rows_of(number)),
                    "vectors": width(listing.vector_bits(rows)) if _has_vectors(listing) else None,
                }
            )
    table_rows.sort(key=lambda row: -row["share"])
    columns = [_SHARE, Column("total_share", "Total", Unit.SHARE), _SAMPLES, _LOOP]
    columns += [Column("parent", "Within", Unit.NUMBER), _ADDRESS]
    more = [Column("instructions", "Instructions", Unit.COUNT), Column("vectors", "Vectors")]
    return Table([*columns, *more, _PLACE], table_rows)


def _has_vectors(listing: Listing) -> bool:
    """Returns whether the width of its instructions means anything, as it does not on a GPU."""
    return listing.is_decoded and can_decode(listing.architecture)


def header(listing: Listing) -> Row:
    """Returns the facts about a whole listing, as one row."""
    origin, has_code = listing.origin, bool(listing.size)
    return {
        **_identity(listing),
        "symbol": listing.symbol or None,
        "cards": origin.cards,
        "architecture": listing.architecture or None,
        "device": origin.device or None,
        "program": origin.program,
        "options": origin.options,
        "variant": origin.variant or None,
        "size": listing.size or sum(len(line) + 1 for line in listing.intermediate) or None,
        "vectors": width(listing.vector_bits()) if has_code and _has_vectors(listing) else None,
        "lanes": origin.lanes,
        "ran": origin.ran,
        "no_code": listing.no_code or None,
        "samples": int(listing.counts.samples.sum()),
        "share": listing.counts.share_of_whole,  # Here, of all selected samples.
    }


def builds(listing: Listing, only: Collection[int] | None = None) -> Table:
    columns = [_SHARE, _SAMPLES, Column("build", "Build", Unit.NUMBER)]
    columns += [Column("size", "Bytes", Unit.COUNT), Column("vectors", "Vectors")]
    columns += [Column("ran", "Ran", Unit.FLAG), Column("function", "Function")]
    more = [Column("variant", "Variant"), Column("options", "Options")]
    return Table(columns + more, [header(listing)])


VIEWS: dict[str, Callable[[Listing, Collection[int] | None], Table]] = {
    "mixed": instructions,
    "assembly": instructions,
    "source": source,
    "blocks": blocks,
    "loops": loops,
    "builds": builds,
}

"""Prints a table as text. Advice, reasons and listings have layouts; all others are a grid."""

import shutil
import sys
import textwrap
from typing import TYPE_CHECKING, TextIO, cast

from cardprof.analysis.table import Row, Table, percent
from cardprof.cli.render import printing
from cardprof.common.text import counted, printable
from cardprof.formats import text_table
from cardprof.queries.request import Request
from cardprof.results.result import Result

if TYPE_CHECKING:
    from cardprof.queries.code import Annotate, ListingTable

_WIDEST = 100
_LONGEST_SOURCE = 160


def print_text(table: Table, request: Request, result: Result | None) -> None:
    match type(request).__name__:  # By name, so that a command imports only its own request.
        case "Advice":
            _print_advice(table, has_cards=bool(result and len(result.cards) > 1))
        case "Why":
            _print_reasons(table)
        case "Annotate" | "AnnotateBinary":
            _print_listings(cast("ListingTable", table), cast("Annotate", request))
        case _:
            printing.show(table, "text")


def _print_advice(table: Table, has_cards: bool) -> None:
    print_findings(table.rows, has_cards, sys.stdout)
    notes = text_table.in_paragraphs(table.notes, table.recording_notes)
    if left := table.rows_left_out:
        notes.insert(0, f"... and {counted(left, 'more finding')}; --top 0 shows all.")
    printing.print_notes(notes, sys.stdout, after_rows=bool(table.rows))


def print_findings(rows: list[Row], has_cards: bool, out: TextIO) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST) if out.isatty() else _WIDEST
    for number, row in enumerate(rows):
        title = f"{percent(row['share'])} {row['rule']}"
        if row["function"]:
            title += f" in {row['function']}"
        if row["variant"]:
            title += f" [{row['variant']}]"
        if row["line"]:
            title += f" at {row['file']}:{row['line']}"
        if has_cards:
            title += f" on {row['card']}"
        lines = [printable(title)]
        source = row["source"] or ""
        if len(source) > _LONGEST_SOURCE:  # A generated kernel may be all on one line.
            source = source[:_LONGEST_SOURCE] + "..."
        for label, text in (
            ("line", source),
            ("evidence", row["evidence"]),
            ("try", row["advice"]),
        ):
            lines += textwrap.wrap(
                printable(text),
                width,
                initial_indent=f"  {label:10}",
                subsequent_indent=" " * 12,
                break_on_hyphens=False,
                break_long_words=False,
            )
        if number:
            print(file=out)
        print("\n".join(lines), file=out)


def _print_reasons(table: Table) -> None:
    lines = []
    noun = next(c.title for c in table.columns if c.key == "samples").lower().removesuffix("s")
    for row in table.rows:
        lines.append(
            f"{percent(row['share'])} ({counted(row['samples'], noun)}) in {row['module']}"
        )
        lines.append(f"  reason  {row['reason']}")
        lines += [f"  tried   {tried['path']}: {tried['verdict']}" for tried in row["tried"]]
        lines += [f"  fix     {row['fix']}", ""]
    notes = text_table.in_paragraphs(table.notes, table.recording_notes)
    printing.print_notes(lines + notes, sys.stdout)


def _print_listings(table: "ListingTable", request: "Annotate") -> None:
    from cardprof.analysis.code import sentences, tables
    from cardprof.cli.render.listing import lines as listing_lines

    out, found, view, lines = sys.stdout, table.annotation, request.view, request.lines
    if request.top or view == "builds":
        printing.show(table, "text")
        return
    for number, listing in enumerate(found.listings):
        if number:
            print()
        printing.print_notes(sentences.title(listing, found.builds_of(listing)), out)
        if lines:
            printing.print_notes([lines.sentence(listing)], out)
        only = lines.rows(listing) if lines else None
        if view in ("blocks", "loops"):
            parts = tables.VIEWS[view](listing, only)
            print("" if parts.rows else f"It has no {view}.")
            printing.print_table(parts.columns, parts.rows, out)
        else:
            out.writelines(line + "\n" for line in listing_lines(listing, view, only))
        printing.print_notes(sentences.notes(listing), out, after_rows=True)
    notes = text_table.in_paragraphs(list(dict.fromkeys(found.notes)), table.recording_notes)
    printing.print_notes(notes, out, after_rows=bool(found.listings))

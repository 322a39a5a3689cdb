"""cardprof advise"""

import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any, TextIO

import click

from cardprof.analysis.advice import advise
from cardprof.analysis.notes import sentences
from cardprof.analysis.table import Row, percent
from cardprof.cli import tables
from cardprof.cli.render import printing
from cardprof.common.text import counted, printable

_WIDEST = 100


@click.command("advise")
@tables.table_options
def command(path: Path, form: str, top: int | None, **filters: Any) -> None:
    """Say what is worth tuning, with the evidence and what to try."""
    with tables.opened(path) as result:
        table = advise(result, tables.selection_of(filters))
        table.notes += sentences.on_recording(result) + sentences.on_losses(result)
        has_cards = len(result.cards) > 1
    if form != "text":
        printing.show(table, form, top)
        return
    rows = table.rows[: top or None]
    print_findings(rows, has_cards, sys.stdout)
    if left := len(table.rows) - len(rows):
        table.notes.insert(0, f"... and {counted(left, 'more finding')}; --top 0 shows all.")
    printing.print_notes(table.notes, sys.stdout, after_rows=bool(rows))


def print_findings(rows: list[Row], has_cards: bool, out: TextIO) -> None:
    width = min(shutil.get_terminal_size().columns, _WIDEST) if out.isatty() else _WIDEST
    for number, row in enumerate(rows):
        where = [
            f" in {row['function']}" * bool(row["function"]),
            f" at {row['file']}:{row['line']}" * bool(row["line"]),
            f" on {row['card']}" * has_cards,
        ]
        lines = [printable(f"{percent(row['share'])} {row['rule']}{''.join(where)}")]
        for label, key in (("line", "source"), ("evidence", "evidence"), ("try", "advice")):
            lines += textwrap.wrap(
                printable(row[key] or ""),
                width,
                initial_indent=f"  {label:10}",
                subsequent_indent=" " * 12,
                break_on_hyphens=False,
                break_long_words=False,
            )
        print("\n" * bool(number) + "\n".join(lines), file=out)

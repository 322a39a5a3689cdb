"""cardprof annotate"""

import sys
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.code import annotation, sentences, tables
from cardprof.analysis.code.annotation import Annotation
from cardprof.analysis.code.part import Lines
from cardprof.cli import listing as text
from cardprof.cli import options, render
from cardprof.cli import tables as table_options


def _lines(_: click.Context, __: click.Parameter, value: str | None) -> Lines | None:
    try:
        return None if value is None else Lines.parse(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("annotate")
@click.argument("words", nargs=-1, metavar="RESULT FUNCTION")
@click.option(
    "--view",
    type=click.Choice(list(tables.VIEWS), case_sensitive=False),
    default="mixed",
    help="What to show. The default is assembly with its source lines.",
)
@click.option(
    "--lines", callback=_lines, metavar="[FILE:]A:B", help="Only these lines, with their share."
)
@click.option("--build", type=click.IntRange(1), metavar="N", help="Only this build.")
@click.option(
    "--search-dir",
    "search_dirs",
    multiple=True,
    metavar="[KIND=]DIR",
    help="Also look here, this once. source=PREFIX=DIR maps a folder.",
)
@table_options.printing
@table_options.filters
def command(
    words: tuple[str, ...],
    view: str,
    lines: Lines | None,
    build: int | None,
    search_dirs: tuple[str, ...],
    form: str,
    top: int | None,
    **filters: Any,
) -> None:
    """Show a function's assembly and source, with the samples on each."""
    if len(words) != 2:
        raise click.UsageError("give RESULT and FUNCTION")
    with table_options.opened(Path(words[0])) as result:
        result.folder.manifest.search = options.from_flags(search_dirs).then(
            result.folder.manifest.search
        )
        found = annotation.of_function(result, table_options.selection_of(filters), words[1], build)
    if form == "text" and not top and view != "builds":
        _print(found, view, lines)
    else:
        render.show(found.table(view, lines, top), form, top)


def _print(found: Annotation, view: str, lines: Lines | None) -> None:
    out = sys.stdout
    for number, listing in enumerate(found.listings):
        out.write("\n" * bool(number))
        render.print_notes(sentences.title(listing, found.builds_of(listing)), out)
        render.print_notes([lines.sentence(listing)] if lines else [], out)
        only = lines.rows(listing) if lines else None
        if view in ("blocks", "loops"):
            table = tables.VIEWS[view](listing, only)
            print("" if table.rows else f"It has no {view}.")
            render.print_table(table.columns, table.rows, out)
        else:
            out.writelines(line + "\n" for line in text.lines(listing, view, only))
        render.print_notes(sentences.notes(listing), out, after_rows=True)
    render.print_notes(found.notes, out, after_rows=bool(found.listings))

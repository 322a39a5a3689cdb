"""cardprof annotate"""

import os
import sys
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.code import annotation, sentences, tables
from cardprof.analysis.code.annotation import Annotation
from cardprof.analysis.code.part import Lines
from cardprof.cli import options
from cardprof.cli import tables as table_options
from cardprof.cli.render import listing as text
from cardprof.cli.render import printing
from cardprof.host.home import Home
from cardprof.results.result import new_search


def _lines(_: click.Context, __: click.Parameter, value: str | None) -> Lines | None:
    try:
        return None if value is None else Lines.parse(value)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command("annotate")
@click.argument("words", nargs=-1, metavar="(RESULT | --binary FILE) (FUNCTION | --all-kernels)")
@click.option("--all-kernels", is_flag=True, help="Every kernel of every program, run or not.")
@click.option("--binary", type=options.PATH, metavar="FILE", help="A saved program binary.")
@click.option("--ir", "as_ir", is_flag=True, help="Show LLVM IR, SPIR-V or PTX instead.")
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
@click.option(
    "--source",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The OpenCL program's source, where it was not captured.",
)
@table_options.printing
@table_options.filters
def command(
    words: tuple[str, ...],
    all_kernels: bool,
    binary: Path | None,
    as_ir: bool,
    view: str,
    lines: Lines | None,
    build: int | None,
    search_dirs: tuple[str, ...],
    source: Path | None,
    form: str,
    top: int | None,
    **filters: Any,
) -> None:
    """Show assembly and source, with the samples on each."""
    if len(words) != (not binary) + (not all_kernels):
        raise click.UsageError("give RESULT or --binary FILE, and FUNCTION or --all-kernels")
    if as_ir and (lines or view not in ("mixed", "builds")):
        raise click.UsageError(f"--ir does not go with {'--lines' if lines else '--view ' + view}")
    name = None if all_kernels else words[-1]
    selection, given = table_options.selection_of(filters), options.from_flags(search_dirs)
    if binary:
        if selection.is_partial or selection.event:
            raise click.UsageError("--binary has no samples to filter")
        search = new_search(given, Path(os.devnull), Home.of_user().cache)
        found = annotation.of_binary(binary, search, name, as_ir, source)
    else:
        with table_options.opened(Path(words[0])) as result:
            result.folder.manifest.search = given.then(result.folder.manifest.search)
            if name is None:
                found = annotation.of_all_kernels(result, selection, as_ir, source)
            else:
                found = annotation.of_function(result, selection, name, None, as_ir, source)
    found.keep_build(build)
    if form == "text" and not top and view != "builds":
        _print(found, view, lines)
    else:
        printing.show(found.table(view, lines, top, with_headers=all_kernels), form, top)


def _print(found: Annotation, view: str, lines: Lines | None) -> None:
    out = sys.stdout
    for number, listing in enumerate(found.listings):
        out.write("\n" * bool(number))
        printing.print_notes(sentences.title(listing, found.builds_of(listing)), out)
        printing.print_notes([lines.sentence(listing)] if lines else [], out)
        only = lines.rows(listing) if lines else None
        if view in ("blocks", "loops"):
            table = tables.VIEWS[view](listing, only)
            print("" if table.rows else f"It has no {view}.")
            printing.print_table(table.columns, table.rows, out)
        else:
            out.writelines(line + "\n" for line in text.lines(listing, view, only))
        printing.print_notes(sentences.notes(listing), out, after_rows=True)
    printing.print_notes(found.notes, out, after_rows=bool(found.listings))

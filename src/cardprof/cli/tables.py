"""The commands that print a result's tables, made from the catalogue of requests."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import click

from cardprof.cli import options
from cardprof.cli.commands import completion
from cardprof.cli.render import layouts, printing
from cardprof.cli.render.progress import Progress
from cardprof.common.errors import CardprofError, UsageError
from cardprof.formats.short_table import shorten
from cardprof.host.home import Home
from cardprof.host.store_terms import is_store
from cardprof.queries.answer import answer
from cardprof.queries.command import Command, help_of
from cardprof.queries.filters import FILTERS
from cardprof.queries.options import Option, spelt_flag
from cardprof.queries.request import Comparison, FileRequest, Request
from cardprof.results.result import Result


def opened(path: Path, progress: Progress) -> Result:
    """Opens a result, which tells `progress` of its long work for as long as it is open."""
    return Result(path, Home.of_user().cache, progress)


def flags(known: Mapping[str, Option]) -> list[click.Parameter]:
    """Returns a flag for each option. Click only collects their text, which the option reads."""
    return [_flag(name, option) for name, option in known.items() if not option.is_operand]


def _flag(name: str, option: Option) -> click.Option:
    names = [spelt_flag(name), name]
    if not option.metavar:
        return click.Option(names, is_flag=True, help=option.help)
    complete: Any = None
    if name == "group_by":
        complete = partial(completion.of_keys, option.choices)
    elif name in FILTERS:
        complete = completion.of_filter
    elif option.choices:
        complete = click.Choice(option.choices, case_sensitive=False).shell_complete
    return click.Option(
        names,
        type=options.PATH if option.is_file and option.metavar == "FILE" else str,
        metavar=option.metavar,
        multiple=option.repeats,
        help=option.help,
        shell_complete=complete,
    )


def command(name: str) -> click.Command:
    """Returns the command of this name in the catalogue."""
    tables = Command(name)
    optional = [f"[{o.metavar}]" for o in tables.options.values() if o.is_operand]
    metavar = " ".join([*_results_of(tables.first), *optional])
    operands = click.Argument(
        ["operands"], nargs=-1, type=click.Path(readable=False), metavar=metavar
    )
    made = click.Command(
        name,
        callback=partial(_run, tables),
        params=[operands, *flags(tables.options)],
        help=help_of(tables.first),
    )
    return options.together(options.quiet, options.full_names, options.form)(made)


def _results_of(kind: type[Request]) -> list[str]:
    """Returns what --help calls the results that a request needs."""
    if issubclass(kind, FileRequest):
        return []
    return ["BEFORE", "AFTER"] if issubclass(kind, Comparison) else ["RESULT"]


def _run(
    tables: Command,
    /,
    operands: tuple[str, ...],
    form: str,
    full_names: bool,
    quiet: bool,
    **given: Any,
) -> None:
    kind = tables.chosen(given)
    results = _results_of(kind)
    paths, others = operands[: len(results)], operands[len(results) :]
    names = [name for name, option in tables.options.items() if option.is_operand]
    if len(others) > len(names):
        raise UsageError(f"Got unexpected extra argument ({others[len(names)]})")
    given |= dict(zip(names, others, strict=False))
    if form == "text":
        given |= {name: value for name, value in kind.text_defaults if given[name] is None}
    if kind.takes_stores and len(paths) == 1 and is_store(paths[0]):
        with Progress(quiet) as progress:
            table = tables.request(given).of_store(paths[0], progress)
        printing.show(table, form)
        return
    with Progress(quiet) as progress, ExitStack() as stack:
        open_results: list[Result] = []
        if issubclass(kind, Comparison) and len(paths) == len(results):
            open_results.append(stack.enter_context(opened(Path(paths[1]), progress)))
            request = tables.request(given, after=open_results[0])
        elif len(paths) == len(results):
            request = tables.request(given)
        else:
            raise UsageError(f"Missing argument '{results[len(paths)]}'.")
        result = None
        if paths:
            result = stack.enter_context(opened(Path(paths[0]), progress))
            open_results.append(result)
        progress("making the table")
        table = answer(result, request)
        if form == "text" and not full_names:
            shorten(table, *open_results)
    if form == "text":
        layouts.print_text(table, request, result)
    else:
        printing.show(table, form)
    if table.failures:
        raise CardprofError("; ".join(table.failures))

"""cardprof diff"""

import math
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.diff import diff
from cardprof.cli import options, tables
from cardprof.cli.render import printing
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted


def _fraction(_: click.Context, __: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    try:
        if 0 <= (percent := float(value.strip().removesuffix("%"))) < math.inf:
            return percent / 100
    except ValueError:
        pass
    raise click.BadParameter(f"{value!r} is not a percentage, such as 5")


@click.command("diff")
@click.argument("before_path", metavar="BEFORE", type=options.PATH)
@click.argument("after_path", metavar="AFTER", type=options.PATH)
@tables.group_by
@click.option("--absolute", is_flag=True, help="Compare times or counts, instead of shares.")
@click.option("--kernels", is_flag=True, help="Compare each kernel's mean launch time.")
@click.option(
    "--noise",
    metavar="PERCENT",
    callback=_fraction,
    help="How much two runs of one program may differ. Default: 8 for shares, else 15.",
)
@click.option(
    "--fail-above",
    metavar="PERCENT",
    callback=_fraction,
    help="Exit with 1 if a row grew by more than this, and beyond noise. For shares, in points.",
)
@tables.inline
@tables.printing
@tables.filters
def command(
    before_path: Path,
    after_path: Path,
    group_by: list[str],
    absolute: bool,
    kernels: bool,
    noise: float | None,
    fail_above: float | None,
    form: str,
    top: int | None,
    **filters: Any,
) -> None:
    """Show what changed between two results."""
    if kernels and group_by not in (["function"], ["kernel"]):
        raise click.UsageError("--kernels has a row for each kernel, so it takes no --group-by")
    selection = tables.selection_of(filters)
    with tables.opened(before_path) as before, tables.opened(after_path) as after:
        if kernels:
            table = diff.launches(before, after, selection, noise)
        else:
            table = diff.diff(before, after, selection, group_by, absolute, noise)
    printing.show(
        table, form, printing.DEFAULT_TEXT_ROWS if top is None and form == "text" else top
    )
    if fail_above is not None and (grown := diff.grown(table, fail_above)):
        raise CardprofError(f"{counted(len(grown), 'row')} grew by more than {fail_above * 100:g}%")

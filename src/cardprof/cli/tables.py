"""What the commands that print a result's tables share: their filters, and opening the result."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.cli import options
from cardprof.cli.commands import completion
from cardprof.cli.render.progress import Progress
from cardprof.host.home import Home
from cardprof.results.result import Result


def _time_range(
    _: click.Context, __: click.Parameter, value: str | None
) -> tuple[float, float] | None:
    if value is None:
        return None
    try:
        first, last = value.split(":")
        span = float(first.strip() or 0) * 1e9, float(last.strip() or math.inf) * 1e9
        if 0 <= span[0] < span[1]:
            return span
    except ValueError:
        pass
    raise click.BadParameter(f"{value!r} is not FROM:TO in seconds, such as 0.5:2, with FROM first")


def _keys(_: click.Context, __: click.Parameter, value: str) -> list[str]:
    keys = [key.strip().lower() for key in value.split(",")]
    if unknown := [key for key in keys if key not in KEYS]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(KEYS)}")
    return list(dict.fromkeys(keys))


group_by = click.option(
    "--group-by",
    default="function",
    metavar="KEY,KEY...",
    callback=_keys,
    shell_complete=completion.of_keys,
    help=f"Any of {', '.join(KEYS)}.",
)
inline = click.option("--inline", is_flag=True, help="Give inlined functions frames of their own.")
printing = options.together(
    options.form,
    click.option("--top", type=click.IntRange(0), metavar="N", help="Show N rows; 0 shows all."),
)
filters = options.together(
    *(
        click.option(
            f"--{key}",
            multiple=True,
            metavar="NAME",
            shell_complete=completion.of_filter,
            help=f"Only samples in this {key}.",
        )
        for key in KEYS
    ),
    click.option(
        "--time",
        "time_ns",
        metavar="FROM:TO",
        callback=_time_range,
        help="Only these seconds since the start.",
    ),
    click.option(
        "--event",
        metavar="NAME",
        shell_complete=completion.of_filter,
        help="Use this event instead of the first.",
    ),
)
table_options = options.together(options.result, printing, filters)


def selection_of(filters: dict[str, Any]) -> Selection:
    patterns = {key: filters[key] for key in KEYS if filters[key]}
    return Selection(patterns, filters["time_ns"], filters["event"], filters.get("inline", False))


@contextmanager
def opened(path: Path) -> Iterator[Result]:
    with Progress() as progress:
        yield Result(path, Home.of_user().cache, progress)

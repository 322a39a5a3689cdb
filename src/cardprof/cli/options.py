"""Options that several commands share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from cardprof.cli.render.printing import FORMATS

if TYPE_CHECKING:
    from cardprof.host.search_settings import SearchSettings

F = TypeVar("F", bound=Callable[..., Any])


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


PATH = click.Path(path_type=Path, readable=False)
result = click.argument("path", metavar="RESULT", type=PATH)
form = click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="text",
    help="How to print the table.",
)
credentials_output = click.option(
    "--credentials", "folder", type=PATH, required=True, metavar="DIR", help="Where to write them."
)
search = together(
    click.option(
        "--search-dir",
        "search_dirs",
        multiple=True,
        metavar="[KIND=]DIR",
        help="Look here for symbols. KIND is firmware, runtime, dynamic or source.",
    ),
    click.option("--config", type=PATH, metavar="FILE", help="Use this configuration file."),
)
daemon = together(
    click.option(
        "--daemon",
        "address",
        envvar="CARDPROF_DAEMON",
        metavar="HOST:PORT",
        help="Use another machine's daemon.",
    ),
    click.option(
        "--credentials",
        type=PATH,
        envvar="CARDPROF_CREDENTIALS",
        metavar="DIR",
        help="For --daemon: what `cardprof user add` wrote.",
    ),
)


def from_flags(search_dirs: Sequence[str]) -> "SearchSettings":
    from cardprof.host.search_settings import SearchDir, SearchSettings

    return SearchSettings(tuple(map(SearchDir.parse, search_dirs)))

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
    """Returns one decorator that applies all of `decorators`."""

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
    help="Print the table in this format. The default is text.",
)
quiet = click.option("-q", "--quiet", is_flag=True, help="Do not show the progress of long work.")
full_names = click.option(
    "--full-names",
    is_flag=True,
    help="Show C++ functions and kernels with their parameters and all their template arguments. "
    "JSON and CSV always do.",
)
credentials_output = click.option(
    "--credentials",
    "folder",
    type=PATH,
    required=True,
    metavar="DIR",
    help="Write the credentials to this folder.",
)
search = together(
    click.option(
        "--search-dir",
        "search_dirs",
        multiple=True,
        metavar="[KIND=]DIR",
        help="Look in this folder for binaries, debug files and sources. KIND limits it to "
        "firmware, runtime, dynamic or source files. The flag may be repeated.",
    ),
    click.option(
        "--config",
        type=PATH,
        metavar="FILE",
        help="Read this configuration file instead of the default one.",
    ),
)
building = together(
    click.option(
        "-I",
        "--include",
        "include_dirs",
        multiple=True,
        type=PATH,
        metavar="DIR",
        help="Look for included files in this folder, after the kernel's own.",
    ),
    click.option(
        "--options",
        multiple=True,
        metavar="TEXT",
        help="Pass these options to the compiler, as in --options=-cl-fast-relaxed-math.",
    ),
)
daemon = together(
    click.option(
        "--daemon",
        "address",
        envvar="CARDPROF_DAEMON",
        metavar="HOST:PORT",
        help="Use the daemon at this address instead of this machine's. The default is "
        "$CARDPROF_DAEMON.",
    ),
    click.option(
        "--credentials",
        type=PATH,
        envvar="CARDPROF_CREDENTIALS",
        metavar="DIR",
        help="Log in to --daemon with the credentials that `cardprof user add` wrote to this "
        "folder. The default is $CARDPROF_CREDENTIALS, or else `credentials` in your "
        "configuration folder.",
    ),
)


def from_flags(search_dirs: Sequence[str]) -> "SearchSettings":
    """Returns the search settings that the values of --search-dir give."""
    from cardprof.host.search_settings import SearchDir, SearchSettings

    return SearchSettings(tuple(map(SearchDir.parse, search_dirs)))

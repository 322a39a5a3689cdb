"""`cardprof view`: serves the viewer for a result, and opens it in a browser."""

import os
import threading
import webbrowser
from contextlib import ExitStack
from pathlib import Path

import click

from cardprof.cli import options
from cardprof.cli.render.progress import Progress
from cardprof.host.home import Home
from cardprof.recording.private_folder import PrivateFolder
from cardprof.results.result import Result


def _opened(path: Path, quiet: bool) -> Result:
    with Progress(quiet) as progress:
        result = Result(path, Home.of_user().cache, progress)
    result.progress = lambda _: None  # From here on, the page shows that it is waiting.
    return result


def _open_browser(address: str, folder: Path) -> None:
    """Opens `address` through a private file, since all users can read a command line."""
    page = folder / "open.html"
    page.write_text(f'<meta http-equiv="refresh" content="0;url={address}">')
    threading.Thread(target=webbrowser.open, args=(page.as_uri(),), daemon=True).start()


@click.command("view")
@options.result
@click.option(
    "--baseline",
    type=options.PATH,
    metavar="BEFORE",
    help="Add a view that compares RESULT with this earlier result.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=0,
    metavar="PORT",
    help="Listen on this port of 127.0.0.1. By default, a free port is chosen.",
)
@click.option(
    "--no-browser", is_flag=True, help="Print the viewer's address, but do not open a browser."
)
@options.quiet
def command(path: Path, quiet: bool, baseline: Path | None, port: int, no_browser: bool) -> None:
    """Explore a result in a web browser."""
    from cardprof.web.answers import Answers
    from cardprof.web.server import serve

    # Without a desktop, Python would start a text browser in this terminal.
    has_desktop = any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    with ExitStack() as stack:
        result = stack.enter_context(_opened(path, quiet))
        before = stack.enter_context(_opened(baseline, quiet)) if baseline else None
        private = stack.enter_context(PrivateFolder())

        def announce(address: str) -> None:
            click.echo(address)
            click.echo("Open this address in a browser. Ctrl-C ends the viewer.", err=True)
            if has_desktop and not no_browser:
                _open_browser(address, private.path)

        serve(Answers(result, before), port, announce)

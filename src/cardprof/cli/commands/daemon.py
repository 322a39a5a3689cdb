"""`cardprof daemon`: runs the host's daemon in the foreground."""

from pathlib import Path

import click

from cardprof.cli import options


@click.command("daemon")
@click.option(
    "--config",
    type=options.PATH,
    metavar="FILE",
    help="Read this configuration file instead of the default one.",
)
def command(config: Path | None) -> None:
    """Run the host's daemon.

    It stays in the foreground, and reads its configuration again when it gets SIGHUP.
    """
    from cardprof.common import serving
    from cardprof.daemon import server
    from cardprof.host.home import Home

    serving.log_to_stderr()
    server.serve(Home.of_daemon(), config)

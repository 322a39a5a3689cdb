"""cardprof daemon"""

from pathlib import Path

import click

from cardprof.cli import options


@click.command("daemon")
@click.option("--config", type=options.PATH, metavar="FILE", help="Use this configuration file.")
def command(config: Path | None) -> None:
    """Run the host's daemon. SIGHUP reloads its configuration."""
    from cardprof.common import serving
    from cardprof.daemon import server
    from cardprof.host.home import Home

    serving.log_to_stderr()
    server.serve(Home.of_daemon(), config)

"""`cardprof user`: adds, renews, removes and lists the users of the host's daemon."""

from pathlib import Path

import click

from cardprof.analysis.table import Column, Table
from cardprof.cli import options
from cardprof.cli.commands import members
from cardprof.cli.render import printing
from cardprof.daemon.trust.registry import Registry
from cardprof.host.home import Home


@click.group("user")
def command() -> None:
    """Choose who may use this host's daemon from another machine."""


@command.command()
@click.argument("name")
@options.credentials_output
def add(name: str, folder: Path) -> None:
    """Allow a user to use the daemon, and write their credentials."""
    members.issue("user", name, folder)
    print(f"Added {name}. Give them {folder}, to use with `--daemon HOST:PORT --credentials DIR`.")


@command.command()
@click.argument("name")
@options.credentials_output
def renew(name: str, folder: Path) -> None:
    """Write new credentials for a user."""
    members.renew("user", name, folder)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Stop accepting a user's credentials."""
    members.remove("user", name)


@command.command("list")
@options.form
def list_(form: str) -> None:
    """List the users, and when their credentials expire."""
    users = Registry(Home.of_daemon().state, "user").members()
    rows = [{"user": user.name, "expires": user.expires.date().isoformat()} for user in users]
    columns = [Column("user", "User"), Column("expires", "Certificate until")]
    notes = [] if rows else ["There are no users. Add one with `cardprof user add`."]
    printing.show(Table(columns, rows, notes), form)

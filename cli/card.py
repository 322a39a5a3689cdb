"""cardprof card"""

import shlex
from datetime import UTC, datetime
from pathlib import Path

import click

from cardprof.analysis.table import Column, Table, Unit
from cardprof.cli import client as clients
from cardprof.cli import members, options, render
from cardprof.common.link import check_address
from cardprof.proto.daemon_pb2 import ListCardsRequest

_COLUMNS = [
    Column("card", "Card"),
    Column("address", "Address"),
    Column("health", "Health"),
    Column("version", "Agent"),
    Column("architecture", "Architecture"),
    Column("sessions", "Sessions", Unit.COUNT),
    Column("expires", "Certificate until"),
]


@click.group("card")
def command() -> None:
    """Set up the cards that this host records on."""


@command.command()
@click.argument("name")
@click.argument("address", metavar="HOST:PORT")
@options.credentials_output
def add(name: str, address: str, folder: Path) -> None:
    """Trust a card, and write the credentials for its agent."""
    members.issue("card", name, folder, check_address(address))
    port = address.rpartition(":")[2]
    print(f"Added {name}. Copy {folder} to the card, and start its agent there:")
    print(f"  cardprof-agent --listen 0.0.0.0:{port} --credentials {shlex.quote(str(folder))}")


@command.command()
@click.argument("name")
@options.credentials_output
@click.option(
    "--address", default="", metavar="HOST:PORT", help="Its new address, if it has moved."
)
def renew(name: str, folder: Path, address: str) -> None:
    """Write fresh credentials for a card. Its agent takes them up without a restart."""
    members.renew("card", name, folder, address)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """End a card's trust, and its part in any running session."""
    members.remove("card", name)


@command.command("list")
@options.form
@options.daemon
def list_(form: str, address: str | None, credentials: Path | None) -> None:
    """List the cards, and whether each one answers."""
    with clients.any_daemon(address, credentials) as client:
        cards = client.call(lambda daemon: daemon.ListCards(ListCardsRequest())).cards
    rows = [
        {
            "card": card.name,
            "address": card.address,
            "health": "down" if card.problem else "ok",
            "problem": card.problem or None,
            "version": card.agent.version or None,
            "architecture": card.agent.architecture or None,
            "sessions": None if card.problem else card.agent.sessions,
            "expires": datetime.fromtimestamp(card.expires_unix_s, UTC).date().isoformat(),
        }
        for card in cards
    ]
    notes = [f"{card.problem[0].upper()}{card.problem[1:]}." for card in cards if card.problem]
    render.show(
        Table(
            _COLUMNS,
            rows,
            notes if rows else ["There are no cards. Add one with `cardprof card add`."],
        ),
        form,
    )

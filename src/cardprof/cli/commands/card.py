"""`cardprof card`: adds, installs, renews, removes and lists cards, and writes bundles."""

import os
import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import click

from cardprof.analysis.table import Column, Table, Unit
from cardprof.cli import options
from cardprof.cli.commands import members
from cardprof.cli.render import printing
from cardprof.common.errors import CardprofError
from cardprof.common.link import check_address
from cardprof.common.text import printable
from cardprof.host.home import SYSTEM, Home
from cardprof.proto.daemon_pb2 import ListCardsRequest
from cardprof.recording.client import any_daemon, to_stderr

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
    """Trust a card, and write the credentials for its agent.

    NAME is what --card will call the card. HOST:PORT is where this host reaches its agent.
    """
    _home()
    members.issue("card", name, folder, check_address(address))
    port = address.rpartition(":")[2]
    print(f"Added {name}. Copy {folder} to the card, and start its agent there:")
    print(f"  cardprof-agent --listen 0.0.0.0:{port} --credentials {shlex.quote(str(folder))}")


@command.command()
@click.argument("name")
@click.argument("destination", metavar="[[USER@]HOST]", required=False)
@click.option(
    "--bundle",
    type=options.PATH,
    envvar="CARDPROF_BUNDLE",
    metavar="FILE",
    help="Install the agent from this bundle, which `cardprof card bundle` wrote. The "
    "default is $CARDPROF_BUNDLE, or else a bundle that this command builds.",
)
@click.option(
    "--address",
    default="",
    metavar="HOST:PORT",
    help="Reach the agent at this address. The default is the address that the card already "
    "has, or else ssh's HOST with the port 50051.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Set this in the card's agent.yaml, such as allow_attach=true. The flag may be repeated.",
)
@click.option(
    "--ssh",
    default="ssh",
    envvar="CARDPROF_SSH",
    metavar="COMMAND",
    help="Log in with this command, such as 'ssh -p 2222 -i KEY'. The default is "
    "$CARDPROF_SSH, or else ssh.",
)
@click.option(
    "--take-over",
    is_flag=True,
    help="Install even if the card's agent trusts another host, which then loses its access.",
)
def install(
    name: str,
    destination: str | None,
    bundle: Path | None,
    address: str,
    settings: tuple[str, ...],
    ssh: str,
    take_over: bool,
) -> None:
    """Install the agent on a card over ssh, and start it.

    Run the command again to upgrade the agent and renew its credentials. If HOST is not given, it
    is NAME. USER must be root, or be allowed to use sudo.
    """
    from cardprof.daemon.bundles.bundle import Bundle
    from cardprof.daemon.cards.installation import Installation
    from cardprof.daemon.cards.ssh import Ssh

    if not all(re.fullmatch(r"\w+=.+", setting) for setting in settings):
        raise click.UsageError("--set takes KEY=VALUE")
    shell = Ssh(ssh, destination or name)
    job = Installation(
        name, shell, Bundle(bundle) if bundle else None, address, settings, take_over
    )
    card = job.carry_out(_home(), to_stderr)
    print(
        f"{name} answers at {card.address}, with agent {printable(card.agent.version)}. "
        f"Next: `cardprof doctor --card {name}`."
    )


@command.command("bundle")
@click.option(
    "--arch",
    "architecture",
    type=click.Choice(["amd64", "arm64"], case_sensitive=False),
    required=True,
    help="Build for cards of this architecture.",
)
@click.option(
    "-o", "--output", type=options.PATH, required=True, metavar="FILE", help="Write this tar.gz."
)
def bundle_(architecture: str, output: Path) -> None:
    """Write the agent, with all that it needs, into one file.

    Its bin/cardprof-agent runs wherever the file is unpacked, on glibc 2.17 or later. The card
    needs no Python, compiler or root.
    """
    from cardprof.daemon.bundles import building

    shutil.copyfile(building.built(architecture, Home.of_user().cache, to_stderr).path, output)


def _home() -> Home:
    """Returns the home that keeps the cards, or raises if `record` would not use that home."""
    home = Home.of_daemon()
    is_used_by_record = home is SYSTEM or os.environ.get("CARDPROF_HOME") or home.socket.exists()
    if not is_used_by_record and SYSTEM.socket.exists():
        raise CardprofError("the system's daemon keeps this host's cards; run this with sudo")
    return home


@command.command()
@click.argument("name")
@options.credentials_output
@click.option(
    "--address", default="", metavar="HOST:PORT", help="Reach the card at this address from now on."
)
def renew(name: str, folder: Path, address: str) -> None:
    """Write new credentials for a card.

    Put them in place of the old ones on the card. Its agent uses them without a restart.
    """
    members.renew("card", name, folder, address)


@command.command()
@click.argument("name")
def remove(name: str) -> None:
    """Stop trusting a card, and end its part in any running session."""
    members.remove("card", name)


@command.command("list")
@options.form
@options.daemon
def list_(form: str, address: str | None, credentials: Path | None) -> None:
    """List the cards, and whether each one answers."""
    with any_daemon(address, credentials) as client:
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
    if not rows:
        notes = ["There are no cards. Add one with `cardprof card install` or `cardprof card add`."]
    printing.show(Table(_COLUMNS, rows, notes), form)

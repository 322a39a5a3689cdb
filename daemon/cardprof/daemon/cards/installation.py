"""Puts the agent and its credentials on a card, over ssh. deploy/card_setup.py is the other end."""

import io
import sys
import time
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.daemon.cards import doctor
from cardprof.daemon.cards.bundle import Bundle
from cardprof.daemon.cards.endpoints import Cards
from cardprof.daemon.cards.ssh import CommandMissing, Ssh
from cardprof.daemon.trust.enrolment import enrol
from cardprof.daemon.trust.registry import Member, Registry
from cardprof.host.home import Home
from cardprof.proto.daemon_pb2 import Card

DEFAULT_PORT = 50051
_OLDEST_PYTHON = (3, 11)
_ANSWER_PATIENCE_S = 15

# Each is one line, which any login shell passes on, and which any Python can read.
_PROBE = (
    "import json, os, sys; print(json.dumps(dict("
    "machine=os.uname()[4], python=sys.version_info[:2], executable=sys.executable, "
    'has_systemd=os.path.isdir("/run/systemd/system"), is_root=os.geteuid() == 0, '
    'has_sudo=os.system("command -v sudo >/dev/null") == 0, '
    'sudo_asks=os.geteuid() > 0 and os.system("sudo -n true 2>/dev/null") > 0)))'
)
_RECEIVE = (
    "import io, sys, tempfile, zipfile; data = zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read()))"
    '; folder = tempfile.mkdtemp(prefix="cardprof-"); data.extractall(folder); print(folder)'
)
_RUN_AND_REMOVE = 'folder=$1; shift; trap \'rm -rf "$folder"\' EXIT; trap exit HUP INT; "$@"'


class _Facts(Struct):
    """What `_PROBE` prints on the card."""

    machine: str
    python: tuple[int, int]
    executable: str
    has_systemd: bool
    is_root: bool
    has_sudo: bool
    sudo_asks: bool


@dataclass(frozen=True)
class Installation:
    """One run of `cardprof card install`, with a field for each of its arguments."""

    name: str
    ssh: Ssh
    bundle: Bundle
    address: str
    python: str
    settings: Sequence[str]
    take_over: bool

    def carry_out(self, home: Home, say: Callable[[str], None]) -> Card:
        """Installs and starts the agent, and returns the card once that agent answers."""
        registry = Registry(home.state, "card")
        if not (known := registry.find(self.name)):
            registry.new_certificate_name(self.name)  # Refuses a bad name before any login.
        address = link.check_address(
            self.address or (known.address if known else f"{self.ssh.host_name()}:{DEFAULT_PORT}")
        )
        facts = self._probe()
        python = "{}.{}".format(*facts.python)
        agent = self.bundle.cut_for(facts.machine, python)

        def deliver(credentials: link.Credentials) -> None:
            say(f"Installing on {self.ssh.destination}: {facts.machine}, Python {python}.")
            folder = self.ssh.run(
                [facts.executable, "-Ic", _RECEIVE], _upload_archive(agent, credentials)
            )
            command = self._setup_command(facts, folder, address.rpartition(":")[2])
            if facts.sudo_asks:
                self.ssh.run_on_terminal(command)
            else:
                say(self.ssh.run(command))

        return _wait_for_agent(
            Cards(home), enrol(home, "card", self.name, deliver, address, "renew")
        )

    def _probe(self) -> _Facts:
        place = self.ssh.destination
        advice = "install Python 3.11 or later there, or name one with --python"
        try:
            facts = msgspec.json.decode(self.ssh.run([self.python, "-c", _PROBE]), type=_Facts)
        except (CommandMissing, msgspec.DecodeError):
            raise CardprofError(f"{place} cannot run {self.python}; {advice}") from None
        if facts.python < _OLDEST_PYTHON:
            raise CardprofError("{} has Python {}.{}; {}".format(place, *facts.python, advice))
        if not facts.has_systemd:
            raise CardprofError(
                f"{place} does not run systemd; use `cardprof card add`, and start the agent "
                "yourself"
            )
        if facts.sudo_asks and not (facts.has_sudo and sys.stdin.isatty()):
            cause = (
                "sudo wants a password, but this is no terminal" if facts.has_sudo else "no sudo"
            )
            raise CardprofError(
                f"cannot become root on {place} ({cause}); log in as root, or as a user with sudo"
            )
        return facts

    def _setup_command(self, facts: _Facts, folder: str, port: str) -> list[str]:
        return [
            *("sh", "-c", _RUN_AND_REMOVE, "sh", folder),
            *([] if facts.is_root else ["sudo"]),
            *(facts.executable, "-I", f"{folder}/bundle", "--credentials", folder, "--port", port),
            *(f"--set={setting}" for setting in self.settings),
            *(["--take-over"] if self.take_over else []),
        ]


def _upload_archive(agent: bytes, credentials: link.Credentials) -> bytes:
    """Returns a zip of the bundle and the credentials.

    It is sent on standard input, where no other user of either machine can see the key.
    """
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("bundle", agent)
        archive.writestr(link.AUTHORITY_FILE, credentials.authority)
        archive.writestr(link.CERTIFICATE_FILE, credentials.certificate)
        archive.writestr(link.KEY_FILE, credentials.key)
    return content.getvalue()


def _wait_for_agent(cards: Cards, member: Member) -> Card:
    """Returns the card once its agent answers a call.

    An open port is not enough, since a forwarder accepts connections with nothing behind it.
    """
    deadline_s = time.monotonic() + _ANSWER_PATIENCE_S
    while (card := doctor.health(cards, member)).problem:
        if time.monotonic() > deadline_s:
            raise CardprofError(
                f"the agent is running, but this host {card.problem.partition(';')[0]}; run this "
                "again with the right --address, or with `--set listen=HOST:PORT`"
            )
        time.sleep(0.5)
    return card

"""Puts the agent and its credentials on a card, over ssh. deploy/card_setup.py is the other end."""

import io
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
from msgspec import Struct

from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.daemon.bundles import building
from cardprof.daemon.bundles.bundle import MANIFEST, Bundle, Manifest, architecture_of
from cardprof.daemon.cards import doctor
from cardprof.daemon.cards.endpoints import Cards
from cardprof.daemon.cards.ssh import Ssh
from cardprof.daemon.trust.enrolment import enrol
from cardprof.daemon.trust.registry import Member, Registry
from cardprof.host.home import Home
from cardprof.proto.daemon_pb2 import Card

DEFAULT_PORT = 50051
_PREFIX = "/opt/cardprof-agent"
_ANSWER_PATIENCE_S = 15

# Each script is one line, which any login shell passes on.
_PROBE = (
    "test -d /run/systemd/system && systemd=true; command -v sudo >/dev/null && sudo=true; "
    'test "$(id -u)" = 0 && root=true || sudo -n true 2>/dev/null || asks=true; '
    "printf '{"
    '"machine": "%s", "has_systemd": %s, "is_root": %s, "has_sudo": %s, "sudo_asks": %s, '
    '"installed": [%s]}\' "$(uname -m)" ${systemd:-false} ${root:-false} ${sudo:-false} '
    f'${{asks:-false}} "$(cat {_PREFIX}/{MANIFEST} 2>/dev/null)"'
)
_RECEIVE = 'set -e; folder=$(mktemp -d); tar -xof - -C "$folder"; echo "$folder"'
_RUN_AND_REMOVE = 'folder=$1; shift; trap \'rm -rf "$folder"\' EXIT; trap exit HUP INT; "$@"'
# Programs may not run from /tmp on every card, but they must from /opt.
_UNPACK_AND_RUN = (
    "set -e; mkdir -p /opt; new=$(mktemp -d /opt/.cardprof-XXXXXX); "
    "trap 'rm -rf \"$new\"' EXIT; trap exit HUP INT; "
    'tar -xzf "$1" -C "$new"; shift; "$new"/*/bin/cardprof-agent-install "$@"'
)


class _Facts(Struct):
    """What `_PROBE` prints on the card."""

    machine: str
    has_systemd: bool
    is_root: bool
    has_sudo: bool
    sudo_asks: bool
    installed: list[Manifest]  # It has one at most.


@dataclass(frozen=True)
class Installation:
    """One run of `cardprof card install`, with a field for each of its arguments."""

    name: str
    ssh: Ssh
    bundle: Bundle | None
    address: str
    settings: Sequence[str]
    take_over: bool

    def carry_out(self, home: Home, say: Callable[[str], None]) -> Card:
        """Installs and starts the agent, and returns the card once that agent answers."""
        registry, place = Registry(home.state, "card"), self.ssh.destination
        if not (known := registry.find(self.name)):
            registry.new_certificate_name(self.name)  # Refuses a bad name before any login.
        address = link.check_address(
            self.address or (known.address if known else f"{self.ssh.host_name()}:{DEFAULT_PORT}")
        )
        facts = self._probe()
        architecture = architecture_of(facts.machine, place)
        bundle = self.bundle or building.built(architecture, Home.of_user().cache, say)
        bundle.check_architecture(architecture, place)
        is_there = facts.installed == [bundle.manifest]

        def deliver(credentials: link.Credentials) -> None:
            say(f"Installing on {place}, which is {facts.machine}.")
            upload = _upload_archive(b"" if is_there else bundle.path.read_bytes(), credentials)
            folder = self.ssh.run(["sh", "-c", _RECEIVE], upload)
            command = self._setup_command(facts, folder, is_there, address.rpartition(":")[2])
            if facts.sudo_asks:
                self.ssh.run_on_terminal(command)
            else:
                say(self.ssh.run(command))

        return _wait_for_agent(
            Cards(home), enrol(home, "card", self.name, deliver, address, "renew")
        )

    def _probe(self) -> _Facts:
        place = self.ssh.destination
        answer = self.ssh.run(["sh", "-c", _PROBE])
        try:
            facts = msgspec.json.decode(answer, type=_Facts)
        except msgspec.DecodeError:
            raise CardprofError(
                f"{place} answered {answer!r}; its login must lead to a Linux shell"
            ) from None
        without = f"`record --card ssh://{place.removeprefix('ssh://')}` needs no installation"
        if not facts.has_systemd:
            raise CardprofError(f"{place} does not run systemd; {without}")
        if facts.sudo_asks and not (facts.has_sudo and sys.stdin.isatty()):
            cause = (
                "sudo wants a password, but this is no terminal" if facts.has_sudo else "no sudo"
            )
            raise CardprofError(
                f"cannot become root on {place} ({cause}); log in as root, or as a user with "
                f"sudo. {without}"
            )
        return facts

    def _setup_command(self, facts: _Facts, folder: str, is_there: bool, port: str) -> list[str]:
        unpacking = ["sh", "-c", _UNPACK_AND_RUN, "sh", f"{folder}/bundle"]
        return [
            *("sh", "-c", _RUN_AND_REMOVE, "sh", folder),
            *([] if facts.is_root else ["sudo"]),
            *([f"{_PREFIX}/bin/cardprof-agent-install"] if is_there else unpacking),
            *("--credentials", folder, "--port", port),
            *(f"--set={setting}" for setting in self.settings),
            *(["--take-over"] if self.take_over else []),
        ]


def _upload_archive(agent: bytes, credentials: link.Credentials) -> bytes:
    """Returns a tar of the bundle and the credentials.

    It is sent on standard input, where no other user of either machine can see the key.
    """
    files = {
        "bundle": agent,
        link.AUTHORITY_FILE: credentials.authority,
        link.CERTIFICATE_FILE: credentials.certificate,
        link.KEY_FILE: credentials.key,
    }
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(data), 0o600
            archive.addfile(member, io.BytesIO(data))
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

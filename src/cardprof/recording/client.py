"""A command's connection to a daemon: a running one, or else an embedded one."""

import dataclasses
import logging
import os
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import grpc

from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.common.launching.caller import Caller
from cardprof.common.ssh_cards import is_ssh_card
from cardprof.common.text import printable
from cardprof.host.home import SYSTEM, Home
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.agent_pb2 import DescribeRequest, Description
from cardprof.proto.daemon_pb2_grpc import DaemonStub
from cardprof.recording.local_agent import LocalAgent
from cardprof.recording.private_folder import PrivateFolder

log = logging.getLogger(__name__)

T = TypeVar("T")

_TIMEOUT_S = 10
_RESTART_PATIENCE_S = 60
_EMBEDDED_PATIENCE_S = 60  # Someone is waiting at this terminal.


class Client:
    """Calls a daemon, and turns gRPC's errors into ours. An embedded daemon has no `place`."""

    def __init__(self, open_channel: Callable[[], grpc.Channel], place: str) -> None:
        self.is_embedded = not place
        self.description: Description | None = None  # Only a running daemon's.
        self._open, self._place = open_channel, place
        self._channel = open_channel()
        self.stub = DaemonStub(self._channel)
        log.debug("using %s", self._name)

    @property
    def _name(self) -> str:
        return "the embedded daemon" if self.is_embedded else f"the daemon at {self._place}"

    def call(self, request: Callable[[DaemonStub], T]) -> T:
        try:
            return request(self.stub)
        except grpc.RpcError as error:
            raise self._error(error) from None

    def persist(self, request: Callable[[DaemonStub], T]) -> T:
        """Makes a call that is safe to repeat, and waits if the daemon is being restarted."""
        while True:
            try:
                return request(self.stub)
            except grpc.RpcError as error:
                is_temporary = error.code() in (
                    grpc.StatusCode.UNAVAILABLE,
                    grpc.StatusCode.CANCELLED,
                )
                if self.is_embedded or not is_temporary or not self._reconnect():
                    raise self._error(error) from None

    def _reconnect(self) -> bool:
        log.debug("lost the daemon; trying again for %d s", _RESTART_PATIENCE_S)
        deadline_s = time.monotonic() + _RESTART_PATIENCE_S
        while time.monotonic() < deadline_s:
            time.sleep(0.2)
            with suppress(grpc.RpcError, OSError), ExitStack() as on_failure:
                channel = on_failure.enter_context(self._open())
                DaemonStub(channel).Describe(DescribeRequest(), timeout=_TIMEOUT_S)
                on_failure.pop_all()
                self._channel, self.stub = channel, DaemonStub(channel)
                return True
        return False

    def _error(self, error: grpc.RpcError) -> CardprofError:
        cause = link.explain(
            error, "`cardprof daemon`", "`cardprof user renew NAME --credentials DIR` on that host"
        )
        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
            cause = "it is too old for that; upgrade it"
        is_refusal = error.code() == grpc.StatusCode.FAILED_PRECONDITION
        return CardprofError(cause if is_refusal else f"cannot use {self._name}: {cause}")


def running(address: str | None, credentials: Path | None) -> Client | None:
    """Returns a client of the daemon at `address`, or else of this machine's if one runs."""
    home = Home.of_user()
    if address:
        keys = link.Credentials.read(credentials or home.config / "credentials")
        client = Client(
            lambda: keys.channel(link.check_address(address), link.DAEMON_NAME), address
        )
    else:
        sockets = [home.socket] if os.environ.get("CARDPROF_HOME") else [home.socket, SYSTEM.socket]
        if not (path := next(filter(_is_served, sockets), None)):
            return None
        client = Client(lambda: link.unix_channel(path), str(path))
    description = client.call(lambda daemon: daemon.Describe(DescribeRequest(), timeout=_TIMEOUT_S))
    link.check_protocol(description, "the daemon", "this cardprof")
    client.description = description
    return client


def required(address: str | None, credentials: Path | None) -> Client:
    """Returns a client of a running daemon, or raises if there is none."""
    if client := running(address, credentials):
        return client
    raise CardprofError("no daemon is running; start `cardprof daemon`, or name one with --daemon")


def _is_served(path: Path) -> bool:
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.connect(link.unix_address(path).removeprefix("unix:"))
    except PermissionError:
        raise CardprofError(
            f"you may not use the daemon at {path}; ask to join its socket_group"
        ) from None
    except OSError:
        return False
    return True


def to_stderr(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr)


@contextmanager
def embedded(
    local: LocalAgent | None = None,
    output: Path | None = None,
    search: SearchSettings | None = None,
    config: Path | None = None,
    cards: Sequence[str] = (),
    say: Callable[[str], None] = to_stderr,
) -> Iterator[Client]:
    """Runs a daemon within this process. Its one session leaves its result in `output`.

    It logs in to those of `cards` that are ssh cards.
    """
    from cardprof.daemon import server
    from cardprof.daemon.cards.endpoints import Cards
    from cardprof.daemon.sessions.manager import Sessions
    from cardprof.host.settings import Settings

    home = Home.of_user()
    settings = Settings.read(home, config)
    settings = dataclasses.replace(
        settings,
        search=(search or SearchSettings()).then(settings.search),
        give_up_after_s=min(settings.give_up_after_s, _EMBEDDED_PATIENCE_S),
    )
    with ExitStack() as stack:
        folder = local.folder if local else stack.enter_context(PrivateFolder())
        over_ssh = []
        for number, name in enumerate(dict.fromkeys(filter(is_ssh_card, cards))):
            from cardprof.daemon.cards.ssh_card import SshCard

            card = stack.enter_context(closing(SshCard(name, folder.path / f"ssh-{number}.sock")))
            over_ssh.append(card.connect(home.cache, say))
        reached = Cards(home, local.socket) if local else Cards(Home.of_daemon(), None, over_ssh)
        channel = stack.enter_context(
            server.embedded(Sessions(home, settings, reached, output), folder.path)
        )
        if local:
            local.wait_until_ready()
        yield Client(lambda: channel, "")


@contextmanager
def any_daemon(address: str | None, credentials: Path | None) -> Iterator[Client]:
    """Gives a client of a running daemon, or else of an embedded one."""
    if client := running(address, credentials):
        yield client
    else:
        with embedded() as client:
            yield client


@contextmanager
def daemon_for(card: str | None, address: str | None, credentials: Path | None) -> Iterator[Client]:
    """Gives a client of a daemon that reaches `card`. None means this machine."""
    if card and is_ssh_card(card):
        with embedded(cards=[card]) as client:
            yield client
    elif card:
        with any_daemon(address, credentials) as client:
            yield client
    else:
        with (
            closing(Caller.of_command()) as caller,
            LocalAgent(caller) as local,
            embedded(local) as client,
        ):
            yield client

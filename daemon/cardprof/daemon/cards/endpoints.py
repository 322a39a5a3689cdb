"""Reaching a card's agent, and saying why when that fails."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import grpc

from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.common.ssh_cards import is_ssh_card
from cardprof.daemon.trust.registry import LOCAL_CARD, Registry
from cardprof.host.home import Home
from cardprof.proto.agent_pb2 import DescribeRequest, Description
from cardprof.proto.agent_pb2_grpc import AgentStub

CONNECT_TIMEOUT_S = 10
UNREACHABLE = "cannot reach the card"  # Stored results have this text too.


class Unreachable(CardprofError):
    """A named card's agent does not answer. It may do so again later."""


# A stream is read on its reader's thread. Otherwise each costs a thread, and 15 wake-ups a second.
_OWN_THREAD = (("SingleThreadedUnaryStream", 1),)


@dataclass(frozen=True)
class Endpoint:
    """Where a card's agent is, and how to open a channel to it."""

    name: str
    address: str
    open: Callable[[], grpc.Channel]
    is_trusted: Callable[[], bool]
    ssh_problem: Callable[[], str] | None = None  # Only an ssh card has it.

    @property
    def is_local(self) -> bool:
        return self.name == LOCAL_CARD

    def unreachable(self, error: grpc.RpcError) -> CardprofError:
        """Returns the error that tells the user why a call to the agent failed."""
        if self.is_local:
            return CardprofError("the agent on this machine has died")
        if self.ssh_problem:
            return Unreachable(f"{UNREACHABLE} {self.name}: {self.ssh_problem()}")
        cause = link.explain(
            error, "cardprof-agent", f"`cardprof card renew {self.name} --credentials DIR`"
        )
        return Unreachable(f"{UNREACHABLE} {self.name} at {self.address}: {cause}")


@dataclass(frozen=True)
class RoundTrip:
    """An agent's description, with the host's monotonic time before and after asking for it."""

    before_ns: int
    description: Description
    after_ns: int

    @classmethod
    def to(cls, agent: AgentStub) -> "RoundTrip":
        before_ns = time.monotonic_ns()
        description = agent.Describe(DescribeRequest(), timeout=CONNECT_TIMEOUT_S)
        return cls(before_ns, description, time.monotonic_ns())

    @classmethod
    def quickest(cls, agent: AgentStub, tries: int) -> "RoundTrip":
        return min((cls.to(agent) for _ in range(tries)), key=lambda t: t.after_ns - t.before_ns)


def how_to_upgrade(card: str) -> str:
    """Returns the next step for a user whose card has an older agent than the host."""
    return f"upgrade it with `cardprof card install {card} [USER@]HOST`"


def greet(endpoint: Endpoint, agent: AgentStub) -> Description:
    """Returns the agent's description. Raises if it does not answer or has another protocol."""
    try:
        description = RoundTrip.to(agent).description
    except grpc.RpcError as error:
        raise endpoint.unreachable(error) from None
    link.check_protocol(description, f"the agent on {endpoint.name}", "the host's cardprof")
    return description


class Cards:
    """The cards that a daemon can reach: those in its registry, and those of its one command.

    A running daemon has no ssh cards, since it would lend its own keys to every user.
    """

    def __init__(
        self, home: Home, local_socket: Path | None = None, over_ssh: Sequence[Endpoint] = ()
    ) -> None:
        self._over_ssh = {endpoint.name: endpoint for endpoint in over_ssh}
        self.registry = Registry(home.state, "card")
        self._home, self._local_socket = home, local_socket

    def may_return(self, name: str) -> bool:
        """Returns whether a card could still be reached, now or by a later command."""
        return is_ssh_card(name) or self.registry.find(name) is not None

    @contextmanager
    def agent(self, name: str) -> Iterator[AgentStub]:
        """Gives the card's agent for a few calls, and turns their errors into ours."""
        endpoint = self.endpoint(name)
        with endpoint.open() as channel:
            version = greet(endpoint, agent := AgentStub(channel)).version
            try:
                yield agent
            except grpc.RpcError as error:
                if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                    raise CardprofError(error.details()) from None
                if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                    raise CardprofError(
                        f"the agent on {name} ({version}) is too old to receive files; "
                        + how_to_upgrade(name)
                    ) from None
                raise endpoint.unreachable(error) from None

    def endpoint(self, name: str) -> Endpoint:
        if name in self._over_ssh:
            return self._over_ssh[name]
        if name == LOCAL_CARD and (socket := self._local_socket):
            return Endpoint(name, "this machine", lambda: link.unix_channel(socket), lambda: True)
        card = self.registry.get(name)

        def open_channel() -> grpc.Channel:
            from cardprof.daemon.trust.authority import Authority  # A local session needs no TLS.

            credentials = Authority(self._home.state).daemon_credentials()
            return credentials.channel(card.address, card.certificate_name, _OWN_THREAD)

        def is_trusted() -> bool:
            now = self.registry.find(name)
            return now is not None and now.certificate_name == card.certificate_name

        return Endpoint(name, card.address, open_channel, is_trusted)

"""A connection to an agent that outlasts a broken link."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import grpc

from cardprof.common.errors import CardprofError
from cardprof.daemon.cards.endpoints import Endpoint
from cardprof.proto.agent_pb2 import FetchFileRequest
from cardprof.proto.agent_pb2_grpc import AgentStub

log = logging.getLogger(__name__)

T = TypeVar("T")

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0
_TEMPORARY_ERRORS = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.INTERNAL,
    grpc.StatusCode.UNKNOWN,
)


class Abandoned(Exception):
    """The daemon is shutting down. The next one goes on from here."""


class Connection:
    """A channel to an agent, which is opened again until the link is down for `patience_s`."""

    def __init__(self, endpoint: Endpoint, patience_s: float) -> None:
        self.endpoint = endpoint
        self.patience_s = 0 if endpoint.is_local else patience_s
        self.down_since_s: float | None = None
        self._closed = threading.Event()
        self._lock = threading.Lock()
        self._channel = endpoint.open()
        self.agent = AgentStub(self._channel)

    def persist(self, call: Callable[[AgentStub], T]) -> T:
        """Returns the call's answer, and repeats the call for as long as the link is down.

        A long call should use `mark_up` whenever it hears from the agent.
        """
        pause_s = _FIRST_PAUSE_S
        while True:
            agent = self.agent
            try:
                self.check_trust()
                answer = call(agent)
                self.mark_up()
                return answer
            except ValueError:  # Another thread has just closed this channel.
                if agent is self.agent and not self._closed.is_set():
                    raise
            except grpc.RpcError as error:
                if error.code() not in _TEMPORARY_ERRORS:
                    raise
                if self.down_since_s is None:
                    self.down_since_s, pause_s = time.monotonic(), _FIRST_PAUSE_S
                    log.info("the link to %s is down", self.endpoint.name)
                if (
                    time.monotonic() - (self.down_since_s or 0) >= self.patience_s
                    and not self._closed.is_set()
                ):
                    raise self.endpoint.unreachable(error) from None
            if self._closed.wait(pause_s):
                raise Abandoned
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
            self._reopen(agent)

    def mark_up(self) -> None:
        self.down_since_s = None

    def check_trust(self) -> None:
        if not self.endpoint.is_trusted():
            raise CardprofError(f"the card {self.endpoint.name} was removed")

    def _reopen(self, failed: AgentStub) -> None:
        """Replaces the failed channel, since gRPC would wait up to two minutes to dial again."""
        with self._lock:
            if self.agent is failed and not self._closed.is_set():
                old, self._channel = self._channel, self.endpoint.open()
                self.agent = AgentStub(self._channel)
                old.close()

    def fetch(self, session: str, identity: str, debug: bool) -> Iterator[bytes]:
        """Yields a module's file from the card, in parts. Any failure is raised as an OSError."""
        request = FetchFileRequest(session=session, identity=identity, debug=debug)
        parts = None

        def next_part(agent: AgentStub) -> bytes:
            nonlocal parts
            current, parts = parts or agent.FetchFile(request), None
            part = next(current, None)
            parts = current
            return part.data if part else b""

        try:
            while data := self.persist(next_part):
                request.offset += len(data)
                yield data
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.NOT_FOUND:
                raise FileNotFoundError from None
            raise OSError(error.details()) from None
        except CardprofError as error:
            raise OSError(str(error)) from None

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            self._channel.close()

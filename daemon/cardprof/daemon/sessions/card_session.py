"""One card's part in a session, from its start to the release of its spool."""

import enum
import itertools
import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import grpc

from cardprof.common import link
from cardprof.common.chunks import ACKNOWLEDGE_S
from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_error
from cardprof.common.text import printable
from cardprof.daemon.cards.connection import Abandoned, Connection
from cardprof.daemon.cards.endpoints import (
    CONNECT_TIMEOUT_S,
    Endpoint,
    RoundTrip,
    Unreachable,
    greet,
    how_to_upgrade,
)
from cardprof.daemon.sessions.receiver import Receiver
from cardprof.daemon.windows.terms import WindowTerms
from cardprof.host import store_terms
from cardprof.proto import agent_pb2 as pb
from cardprof.proto.agent_pb2_grpc import AgentStub
from cardprof.results.folder import ResultFolder
from cardprof.results.result import search_of
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.search.candidates import CardFetch
from cardprof.symbols.search.search import Search

if TYPE_CHECKING:
    from cardprof.daemon.windows.receiver import WindowReceiver

log = logging.getLogger(__name__)

_UPKEEP_INTERVAL_S = 2.0
_CLOCK_EVERY = 5  # Rounds of upkeep.
_ACKNOWLEDGE_BYTES = 2 << 20
_START_TIMEOUT_S = 120
_MAX_PHRASE = 500
_PATIENCE_ONCE_STOPPED_S = 20
_REDIAL_S = 5  # The agent waits this much longer than the host, which may be between two tries.


class SpoolState(enum.Enum):
    """What the host knows of the session's spool on the card."""

    ABSENT = enum.auto()
    UNREAD = enum.auto()  # It may have data that the result lacks.
    SPENT = enum.auto()  # It can add nothing more, and only needs to be released.


class CardSession:
    """Starts one card, receives its stream, and releases its spool."""

    def __init__(
        self,
        folder: ResultFolder,
        number: int,
        endpoint: Endpoint,
        cache: Path,
        patience_s: float,
        changed: Callable[[], None],
        terms: WindowTerms | None,
    ) -> None:
        self.started: Future[None] = Future()
        self.is_recording = True
        self.name = endpoint.name
        self.waiting_for = ""  # The processes that were asked to end, in the card's words.
        self.spool = SpoolState.UNREAD
        self.measures_clock = bool(terms) or not endpoint.is_local
        self._activity = ""
        self._id, self._entry = folder.manifest.session, folder.manifest.cards[number]
        self._changed = changed
        with ExitStack() as stack:
            self._connection = stack.enter_context(closing(Connection(endpoint, patience_s)))
            fetch = partial(self._connection.fetch, self._id)
            self._search = stack.enter_context(search_of(folder, number, cache, fetch))
            self.receiver = (
                self._window_receiver(folder, number, terms, cache)
                if terms
                else Receiver(folder, number, self._search)
            )
            stack.callback(self.receiver.close)
            self._resources = stack.pop_all()
        self._stream_ended = threading.Event()
        self._is_stopping = False

    def _window_receiver(
        self, folder: ResultFolder, number: int, terms: WindowTerms, cache: Path
    ) -> "WindowReceiver":
        store_terms.check_installed()
        from cardprof.daemon.windows.maker import Maker
        from cardprof.daemon.windows.receiver import WindowReceiver

        def fetcher() -> CardFetch | None:
            is_down = self._connection.down_since_s is not None
            return None if is_down else partial(self._connection.fetch, self._id)

        return WindowReceiver(Maker(folder, number, terms, cache, fetcher))

    @property
    def activity(self) -> str:
        is_down = self._connection.down_since_s is not None
        return f"waiting for the link to {self._entry.name}" if is_down else self._activity

    def run(self, plan: pb.Plan | None) -> None:
        """Stores and decodes the card's stream. Without a plan, the card has started already."""
        if plan:
            self.spool = SpoolState.ABSENT
        self._record(plan)
        self.receiver.finish(self._report)

    def _record(self, plan: pb.Plan | None) -> None:
        upkeep = threading.Thread(target=self._upkeep, daemon=True)
        try:
            self.receiver.catch_up()
            if plan:
                self._start(plan)
            self.started.set_result(None)
            upkeep.start()
            self._receive_all()
        except (CardprofError, grpc.RpcError, OSError) as error:
            self._entry.problem = _described(error)
            if not self.started.done():
                self.started.set_exception(
                    error if isinstance(error, CardprofError) else CardprofError(_described(error))
                )
            self._connection.patience_s = 0
        finally:
            self._stream_ended.set()
        self.is_recording, self.waiting_for = False, ""
        self._entry.problem = self.receiver.disk_problem or self._entry.problem
        if upkeep.is_alive():
            upkeep.join()
        self._measure_clock()

    def _receive_all(self) -> None:
        """Stores the stream to its end, and marks the spool as spent.

        After a lost link or a shutdown the spool stays unread, since a later try could store more.
        """
        is_cut_off = False
        try:
            self._connection.persist(self._receive)
        except Unreachable as error:
            is_cut_off = True
            raise Unreachable(
                f"{error}. The card keeps the rest of the data until this host reaches it again"
            ) from None
        except Abandoned:
            is_cut_off = True
            raise
        finally:
            if not is_cut_off:
                self.spool = SpoolState.SPENT

    def release(self) -> None:
        """Lets the card delete a spent spool. Call it only once the result is safely finished."""
        if self.spool != SpoolState.SPENT:
            return
        self._connection.patience_s = min(self._connection.patience_s, _PATIENCE_ONCE_STOPPED_S)
        request = pb.ReleaseRequest(session=self._id)
        with suppress(CardprofError, grpc.RpcError, Abandoned):
            self._connection.persist(lambda agent: agent.Release(request, timeout=_START_TIMEOUT_S))
            self.spool = SpoolState.ABSENT

    def abandon(self) -> None:
        """Makes `run` raise Abandoned. Any thread may call it."""
        self._connection.close()

    def close(self) -> None:
        self._resources.close()

    def stop(self, signal: int, cause: str) -> None:
        """Asks the agent to stop the session, without waiting for its answer."""

        def ask() -> None:
            with suppress(CardprofError, grpc.RpcError, Abandoned):
                self.started.result()
                request = pb.StopRequest(session=self._id, signal=signal, cause=cause)
                self._connection.persist(
                    lambda agent: agent.Stop(request, timeout=CONNECT_TIMEOUT_S)
                )

        if self._is_stopping:  # Asked twice: the user would rather have less than wait for a link.
            self._connection.patience_s = min(self._connection.patience_s, _PATIENCE_ONCE_STOPPED_S)
        self._is_stopping = True
        threading.Thread(target=ask, daemon=True).start()

    def _start(self, plan: pb.Plan) -> None:
        description = greet(self._connection.endpoint, self._connection.agent)
        link.check_plan(plan, description, f"the agent on {self.name}", how_to_upgrade(self.name))
        self._measure_clock()
        limit_s = self._connection.patience_s + _REDIAL_S
        request = pb.StartRequest(session=self._id, plan=plan, unread_limit_s=limit_s)
        self.spool = SpoolState.UNREAD  # The request may arrive even if its answer is lost.
        reply = self._connection.persist(
            lambda agent: agent.Start(request, timeout=_START_TIMEOUT_S)
        )
        if reply.HasField("failure"):
            self.spool = SpoolState.ABSENT
            raise to_error(reply.failure)

    def _receive(self, agent: AgentStub) -> None:
        while not (self._read(agent) and self.receiver.sync()):
            pass

    def _read(self, agent: AgentStub) -> bool:
        """Returns whether it came to the stream's end."""
        receiver = self.receiver
        RoundTrip.to(agent)  # An idle program sends little, but the link is back all the same.
        self._connection.mark_up()
        waiting_bytes, due_s = 0, time.monotonic() + ACKNOWLEDGE_S
        for frames in agent.Read(
            pb.ReadRequest(session=self._id, first_number=receiver.next_number)
        ):
            self._connection.check_trust()
            self.waiting_for = printable(frames.waiting_for[:_MAX_PHRASE])
            parsed = receiver.store(frames.data)
            waiting_bytes += len(frames.data)
            if waiting_bytes >= _ACKNOWLEDGE_BYTES or time.monotonic() >= due_s:
                waiting_bytes, due_s = 0, time.monotonic() + ACKNOWLEDGE_S
                if not receiver.sync():
                    return False
                request = pb.AcknowledgeRequest(session=self._id, next_number=receiver.next_number)
                with suppress(grpc.RpcError, ValueError):  # The next one covers a lost one.
                    agent.Acknowledge(request, timeout=CONNECT_TIMEOUT_S)
            receiver.decode(parsed)
            self._changed()
            if receiver.disk_problem and not self._is_stopping:
                self.stop(0, "a full disk on the host")
        return True

    def _upkeep(self) -> None:
        """Measures the card's clock and fetches its binaries, while the stream lasts.

        Fetching early shortens the wait at the end, and a crash of the card then loses no names.
        """
        fetched = set[Module]()
        rounds = itertools.count(1)
        with suppress(Abandoned), Search(self._search.places) as search:
            while not self._stream_ended.wait(_UPKEEP_INTERVAL_S):
                if next(rounds) % _CLOCK_EVERY == 0:
                    self._measure_clock()
                for module in indexer.modules() if (indexer := self.receiver.indexer) else ():
                    if module.kind == Kind.FILE and not module.is_dynamic and module not in fetched:
                        fetched.add(module)
                        search.find(module)

    def _measure_clock(self) -> None:
        if not self.measures_clock or self._entry.problem or self._connection.down_since_s:
            return
        with suppress(grpc.RpcError, ValueError, OSError):
            trip = RoundTrip.quickest(self._connection.agent, 3)
            card_ns = trip.description.monotonic_ns % (1 << 63)
            self.receiver.set_clock(card_ns, (trip.before_ns, trip.after_ns))

    def _report(self, activity: str) -> None:
        self._activity = activity
        self._changed()


def _described(error: Exception) -> str:
    if not isinstance(error, grpc.RpcError):
        return str(error)
    if error.code() == grpc.StatusCode.NOT_FOUND:
        return "the agent has lost the session's spool"
    return error.details() or "the link failed"

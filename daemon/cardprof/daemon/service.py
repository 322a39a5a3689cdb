"""The daemon's RPCs. proto/cardprof/proto/daemon.proto describes them."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc

from cardprof.common import link, serving
from cardprof.common.chunks import PART_BYTES
from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_failure
from cardprof.daemon.cards import doctor
from cardprof.daemon.sessions import attendance, transfer, upkeep
from cardprof.daemon.sessions.manager import Sessions
from cardprof.daemon.sessions.session import Session, describe, output_since
from cardprof.daemon.trust.registry import Registry
from cardprof.daemon.windows.outbox import Outbox
from cardprof.daemon.windows.terms import WindowTerms
from cardprof.proto import agent_pb2
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.daemon_pb2_grpc import DaemonServicer
from cardprof.results.folder import ResultFolder
from cardprof.results.result import Result
from cardprof.symbols.search.store import Cache

Context = grpc.ServicerContext
_LOCAL_USER = "local"
_WINDOWS_AT_ONCE = 16


@contextmanager
def _refusals(context: Context) -> Iterator[None]:
    """Sends an expected error to the client, as the status FAILED_PRECONDITION."""
    try:
        yield
    except (CardprofError, OSError) as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, to_failure(error).message)


def _is_local(context: Context) -> bool:
    return context.peer().startswith("unix:")


class DaemonService(DaemonServicer):
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._users = Registry(sessions.home.state, "user")

    def user_of(self, context: Context) -> str | None:
        """Returns the caller's name, or None if the caller may not use this daemon.

        The socket's permissions have admitted a local user. Others must still be registered.
        """
        if _is_local(context):
            return _LOCAL_USER
        name = serving.peer_name(context)
        return next(
            (user.name for user in self._users.members() if user.certificate_name == name), None
        )

    def Describe(
        self, request: agent_pb2.DescribeRequest, context: Context
    ) -> agent_pb2.Description:
        return link.description(len(self._sessions.running()))

    def ListCards(self, request: pb.ListCardsRequest, context: Context) -> pb.Cards:
        cards = self._sessions.cards
        with _refusals(context), ThreadPoolExecutor(32) as pool:
            return pb.Cards(cards=pool.map(partial(doctor.health, cards), cards.registry.members()))

    def CheckCard(self, request: pb.CheckCardRequest, context: Context) -> agent_pb2.Checks:
        with _refusals(context):
            return agent_pb2.Checks(checks=list(doctor.checks(self._sessions.cards, request.card)))

    def ListCardEvents(
        self, request: pb.ListCardEventsRequest, context: Context
    ) -> agent_pb2.EventList:
        with _refusals(context):
            return doctor.events(self._sessions.cards, request.card, request.request)

    def ListMissingOnCard(self, request: pb.CardHashes, context: Context) -> agent_pb2.Hashes:
        with _refusals(context), self._sessions.cards.agent(request.card) as agent:
            return agent.ListMissing(request.hashes)

    def PutOnCard(
        self, request_iterator: Iterator[pb.CardSentPart], context: Context
    ) -> agent_pb2.Done:
        first = next(request_iterator, pb.CardSentPart())
        with _refusals(context), self._sessions.cards.agent(first.card) as agent:
            return agent.Put(one.part for one in itertools.chain([first], request_iterator))

    def StartSession(self, request: pb.StartSessionRequest, context: Context) -> pb.Session:
        return self._start(request, context, None)

    def StartWindows(self, request: pb.StartWindowsRequest, context: Context) -> pb.Session:
        with _refusals(context):
            terms = WindowTerms(request.window_s, dict(request.labels))
        return self._start(request.start, context, terms)

    def TakeWindows(
        self, request: pb.TakeWindowsRequest, context: Context
    ) -> Iterator[pb.WindowPart]:
        with _refusals(context):
            found = self._sessions.find(request.session)
            path = (found.folder if isinstance(found, Session) else found).path
            if not (terms := WindowTerms.of(path)) or terms.configured:
                raise CardprofError(f"session {request.session} has no windows for you to store")
            outbox = Outbox(path)
            for name in request.stored:
                outbox.remove(name)
            for name in outbox.names()[:_WINDOWS_AT_ONCE]:
                data = outbox.read(name)
                for first in range(0, len(data), PART_BYTES):
                    yield pb.WindowPart(name=name, data=data[first : first + PART_BYTES])

    def _start(
        self, request: pb.StartSessionRequest, context: Context, terms: WindowTerms | None
    ) -> pb.Session:
        patience_s = None
        if request.attended:
            is_local = _is_local(context)
            patience_s = attendance.LOCAL_PATIENCE_S if is_local else attendance.REMOTE_PATIENCE_S
        try:
            return self._sessions.start(
                list(request.cards), request.plan, self.user_of(context) or "", patience_s, terms
            ).describe()
        except (CardprofError, OSError) as error:
            return pb.Session(state=pb.Session.FAILED, failure=to_failure(error))

    def ListSessions(self, request: pb.ListSessionsRequest, context: Context) -> pb.Sessions:
        running = self._sessions.running()
        unreadable: dict[str, str] = {}
        readable = [
            session.describe()
            if (session := running.get(folder.manifest.session))
            else describe(folder)
            for folder in self._sessions.stored(unreadable)
        ]
        failed = [
            pb.Session(id=name, state=pb.Session.FAILED, activity=reason)
            for name, reason in sorted(unreadable.items())
        ]
        return pb.Sessions(sessions=failed + readable)

    def WatchSession(
        self, request: pb.WatchSessionRequest, context: Context
    ) -> Iterator[pb.SessionUpdate]:
        with _refusals(context):
            found = self._sessions.find(request.session)
            folder = found.folder if isinstance(found, Session) else found
            count, changes = len(folder.manifest.cards), -1
            positions = [*request.positions, *[0] * count][:count]
            if isinstance(found, Session) and (watchers := found.attendance):
                watchers.add_watcher(context.is_active)
            while context.is_active():
                if isinstance(found, Session):
                    changes = found.changes.wait(changes)
                    state, ends = found.describe(), found.stored_bytes()
                else:
                    state = describe(folder)
                    ends = [folder.raw(n).stat().st_size for n in range(count)]
                if not request.without_output:
                    yield from output_since(folder, positions, ends)
                yield pb.SessionUpdate(session=state, positions=positions)
                if state.state in (pb.Session.FINISHED, pb.Session.FAILED):
                    return

    def StopSession(self, request: pb.StopSessionRequest, context: Context) -> agent_pb2.Done:
        with _refusals(context):
            if isinstance(found := self._sessions.find(request.session), Session):
                found.stop(
                    request.signal, request.cause or f"a request from {self.user_of(context)}"
                )
            return agent_pb2.Done()

    def FetchResult(
        self, request: pb.FetchResultRequest, context: Context
    ) -> Iterator[pb.ResultPart]:
        cache = self._sessions.home.cache
        with _refusals(context), Result(self._finished(request.session).path, cache) as result:
            yield from transfer.send(result, Cache(cache), set(request.cached))

    def ResolveSession(self, request: pb.SessionRequest, context: Context) -> pb.Session:
        with _refusals(context):
            folder, sessions = self._finished(request.session), self._sessions
            return describe(
                upkeep.resolve_again(folder, sessions.settings.search, sessions.home.cache)
            )

    def _finished(self, name: str) -> ResultFolder:
        if isinstance(found := self._sessions.find(name), Session):
            raise CardprofError(
                f"session {name} is still running; use `cardprof session wait` or `stop`"
            )
        return found

"""The agent's RPCs. See proto/agent.proto."""

import logging
import os
import re
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import grpc

from cardprof.agent import checks
from cardprof.agent.held_session import DEFAULT_UNREAD_LIMIT_S, HeldSession
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.launch.sent_files import SentFiles
from cardprof.agent.perf import event_list
from cardprof.agent.processes.files import parts_of
from cardprof.agent.session import Session
from cardprof.agent.settings import Settings
from cardprof.agent.spool.spool import Spool
from cardprof.common import link
from cardprof.common.elf_identity import VALID_IDENTITY
from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_failure
from cardprof.common.text import counted
from cardprof.proto import agent_pb2 as pb
from cardprof.proto.agent_pb2_grpc import AgentServicer

log = logging.getLogger(__name__)

_SESSION_ID = re.compile(r"[a-z0-9-]{1,64}")
_SPOOL_SUFFIX = ".spool"
_RELEASE_WAIT_S = 5


@contextmanager
def _refusals(context: grpc.ServicerContext) -> Iterator[None]:
    """Sends an expected error to the host, as the status FAILED_PRECONDITION."""
    try:
        yield
    except (CardprofError, OSError) as error:
        context.abort(grpc.StatusCode.FAILED_PRECONDITION, to_failure(error).message)


class AgentService(AgentServicer):
    """Answers the host, and holds the sessions that it has started."""

    def __init__(self, settings: Settings, surroundings: Surroundings) -> None:
        self.settings, self.surroundings = settings, surroundings
        self._folder = Path(settings.spool)
        self._sent = SentFiles(self._folder / "sent")
        self._lock = threading.Lock()
        self._is_shutting_down = False
        left = self._folder.glob("*" + _SPOOL_SUFFIX)
        self._held = {path.stem: HeldSession(path.stem, Spool.recover(path)) for path in left}

    def Describe(
        self, request: pb.DescribeRequest, context: grpc.ServicerContext
    ) -> pb.Description:
        description = link.description(self._running())
        description.spool_bytes = sum(held.spool.held_bytes for held in list(self._held.values()))
        return description

    def Check(self, request: pb.CheckRequest, context: grpc.ServicerContext) -> pb.Checks:
        return pb.Checks(checks=[*checks.run(self.settings, self.surroundings), *self._orphans()])

    def _orphans(self) -> Iterator[pb.Check]:
        """Yields a warning if spools are waiting for a host that has not come back."""
        if names := sorted(held.name for held in list(self._held.values()) if held.is_orphan):
            yield pb.Check(
                name="interrupted sessions",
                status=pb.Check.WARNING,
                detail=f"{self._folder} keeps data for {counted(len(names), 'session')} that no "
                f"host is reading; the oldest is {names[0]}",
                fix="record on this card again as the user who started them, which adds the data "
                "to their results; or delete their folders there and restart the agent",
            )

    def ListEvents(
        self, request: pb.ListEventsRequest, context: grpc.ServicerContext
    ) -> pb.EventList:
        with _refusals(context):
            return event_list.listed(request.pattern, self.surroundings)

    def ListMissing(self, request: pb.Hashes, context: grpc.ServicerContext) -> pb.Hashes:
        with _refusals(context):
            limit_bytes = self.settings.spool_limit_mb << 20
            return pb.Hashes(sha256=self._sent.missing(request.sha256, limit_bytes))

    def Put(
        self, request_iterator: Iterator[pb.SentPart], context: grpc.ServicerContext
    ) -> pb.Done:
        with _refusals(context):
            self._sent.store(request_iterator)
            return pb.Done()

    def Start(self, request: pb.StartRequest, context: grpc.ServicerContext) -> pb.StartReply:
        try:
            with self._lock:
                held = self._held.get(request.session) or self._begin(request)
            if session := held.session:
                session.started.result()
        except Exception as error:
            self._release(request.session)
            return pb.StartReply(failure=to_failure(error))
        log.info("session %s started", request.session)
        return pb.StartReply()

    def _begin(self, request: pb.StartRequest) -> HeldSession:
        if self._is_shutting_down:
            raise CardprofError("this card's agent is shutting down; try again once it is back")
        if not _SESSION_ID.fullmatch(request.session):
            raise CardprofError("a session id is 1 to 64 of a-z, 0-9 and '-'")
        target = request.plan.WhichOneof("target")
        if target in ("pid", "cgroup", "container") and not self.settings.allow_attach:
            raise CardprofError(
                f"this card does not allow --{target}; set allow_attach in its agent.yaml"
            )
        if request.plan.HasField("all") and not self.settings.allow_all:
            raise CardprofError("this card does not allow --all; set allow_all in its agent.yaml")
        if self._running() >= self.settings.max_sessions:
            raise CardprofError(
                f"this card is at its limit of {self.settings.max_sessions} sessions; "
                "wait for one to end, or raise max_sessions in its agent.yaml"
            )
        folder = self._folder / (request.session + _SPOOL_SUFFIX)
        folder.mkdir(0o700)
        spool = Spool(folder, self.settings.spool_limit_mb << 20)
        session = Session(
            request.plan, spool, self.surroundings, self._sent, self.settings.allow_all
        )
        held = HeldSession(request.session, spool, session)
        self._held[request.session] = held
        if self.surroundings.inherited is None:  # An embedded agent ends with its host anyway.
            limit_s = request.unread_limit_s or DEFAULT_UNREAD_LIMIT_S
            threading.Thread(target=spool.keep_durable, daemon=True).start()
            threading.Thread(target=held.watch_reader, args=(limit_s,), daemon=True).start()
        return held

    def Read(self, request: pb.ReadRequest, context: grpc.ServicerContext) -> Iterator[pb.Frames]:
        held, number = self._find(request.session, context), request.first_number
        held.set_reader(context.is_active)
        session, last_waiting_for = held.session, ""
        try:
            while context.is_active() and (batch := held.spool.read(number, timeout_s=1)):
                data, count = batch
                waiting_for = session.waiting_for if session else ""
                if count or waiting_for != last_waiting_for:
                    yield pb.Frames(data=data, waiting_for=waiting_for)
                    number, last_waiting_for = number + count, waiting_for
        except CardprofError as error:
            context.abort(grpc.StatusCode.OUT_OF_RANGE, str(error))

    def Acknowledge(self, request: pb.AcknowledgeRequest, context: grpc.ServicerContext) -> pb.Done:
        self._find(request.session, context).spool.acknowledge(request.next_number)
        return pb.Done()

    def Stop(self, request: pb.StopRequest, context: grpc.ServicerContext) -> pb.Done:
        if session := self._find(request.session, context).session:
            session.stop(request.signal, request.cause or "a request")
        return pb.Done()

    def FetchFile(
        self, request: pb.FetchFileRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.FileData]:
        session, identity = self._find(request.session, context).session, request.identity
        try:
            if request.debug and VALID_IDENTITY.fullmatch(identity):
                path = f"/usr/lib/debug/.build-id/{identity[:2]}/{identity[2:]}.debug"
                descriptor = os.open(path, os.O_RDONLY)
            elif session and (kept := session.files.descriptor(identity)) is not None:
                descriptor = os.dup(kept)
            else:
                raise FileNotFoundError
        except OSError:
            context.abort(grpc.StatusCode.NOT_FOUND, "the card does not have it")
        try:
            yield from (pb.FileData(data=part) for part in parts_of(descriptor, request.offset))
        finally:
            os.close(descriptor)

    def Release(self, request: pb.ReleaseRequest, context: grpc.ServicerContext) -> pb.Done:
        self._release(request.session)
        return pb.Done()

    def expects_a_host(self) -> bool:
        """Returns whether a session still records, or its host may be about to come back."""
        return any(not (h.is_orphan and h.spool.closed) for h in list(self._held.values()))

    def shut_down(self) -> None:
        """Ends every session in order. Their spools stay, for the next agent to deliver."""
        with self._lock:
            self._is_shutting_down = True
        for session in self._sessions():
            session.stop(0, "the agent's shutdown")
        for session in self._sessions():
            session.wait()

    def kill_programs(self) -> None:
        """Cuts short the grace that `shut_down` is waiting for."""
        for session in self._sessions():
            session.stop(signal.SIGKILL, "the agent's shutdown")

    def _sessions(self) -> list[Session]:
        return [session for held in list(self._held.values()) if (session := held.session)]

    def _release(self, name: str) -> None:
        """Ends a session and deletes its spool.

        A program that is slow to end is waited for only briefly, but its session counts towards
        max_sessions until it has ended.
        """

        def release(held: HeldSession) -> None:
            held.release()
            self._held.pop(name, None)

        if held := self._held.get(name):
            (thread := threading.Thread(target=release, args=(held,), daemon=True)).start()
            thread.join(_RELEASE_WAIT_S)

    def _running(self) -> int:
        """Returns how many sessions are still recording."""
        return sum(not held.spool.closed for held in list(self._held.values()))

    def _find(self, name: str, context: grpc.ServicerContext) -> HeldSession:
        if not (held := self._held.get(name)):
            context.abort(grpc.StatusCode.NOT_FOUND, "the agent does not know this session")
        return held

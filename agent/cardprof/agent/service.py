"""The agent's RPCs. See proto/agent.proto."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grpc

from cardprof.agent import checks, footprint
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.perf import event_list
from cardprof.agent.processes.files import parts_of
from cardprof.agent.session import Session
from cardprof.agent.settings import Settings
from cardprof.agent.spool.spool import Spool
from cardprof.common import link
from cardprof.common.elf_identity import VALID_IDENTITY
from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_failure
from cardprof.proto import agent_pb2 as pb
from cardprof.proto.agent_pb2_grpc import AgentServicer

log = logging.getLogger(__name__)

_SESSION_ID = re.compile(r"[a-z0-9-]{1,64}")
_SPOOL_SUFFIX = ".spool"


@dataclass
class Held:
    spool: Spool
    session: Session | None = None  # None for a spool that an earlier agent left.


class AgentService(AgentServicer):
    def __init__(self, settings: Settings, surroundings: Surroundings) -> None:
        self.settings, self.surroundings = settings, surroundings
        self._folder = Path(settings.spool)
        self._lock = threading.Lock()
        left = self._folder.glob("*" + _SPOOL_SUFFIX)
        self._held = {folder.stem: Held(Spool.recover(folder)) for folder in left}

    def Describe(
        self, request: pb.DescribeRequest, context: grpc.ServicerContext
    ) -> pb.Description:
        return link.description(self._running())

    def Check(self, request: pb.CheckRequest, context: grpc.ServicerContext) -> pb.Checks:
        return pb.Checks(checks=checks.run(self.settings, self.surroundings))

    def ListEvents(
        self, request: pb.ListEventsRequest, context: grpc.ServicerContext
    ) -> pb.EventList:
        try:
            return event_list.listed(request.pattern, self.surroundings)
        except CardprofError as error:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))

    def Start(self, request: pb.StartRequest, context: grpc.ServicerContext) -> pb.StartReply:
        try:
            with self._lock:
                held = self._held.get(request.session) or self._begin(request)
            if held.session:
                held.session.started.result()
        except Exception as error:
            self._release(request.session)
            return pb.StartReply(failure=to_failure(error))
        log.info("session %s started", request.session)
        return pb.StartReply()

    def _begin(self, request: pb.StartRequest) -> Held:
        if not _SESSION_ID.fullmatch(request.session):
            raise CardprofError("a session id is 1 to 64 of a-z, 0-9 and '-'")
        if request.plan.HasField("pid") and not self.settings.allow_attach:
            raise CardprofError(
                "this card does not allow --pid; set allow_attach in its agent.yaml"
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
        if self.surroundings.inherited is None:  # An embedded agent's spool dies with it anyway.
            threading.Thread(target=spool.keep_durable, daemon=True).start()
        held = Held(spool, Session(request.plan, spool, self.surroundings))
        self._held[request.session] = held
        return held

    def Read(self, request: pb.ReadRequest, context: grpc.ServicerContext) -> Iterator[pb.Frames]:
        spool, number = self._find(request.session, context).spool, request.first_number
        try:
            while context.is_active() and (batch := spool.read(number, timeout_s=1)):
                if batch[1]:
                    yield pb.Frames(data=batch[0])
                    number += batch[1]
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

    def shut_down(self) -> None:
        """Ends every session in order. Their spools stay, for the next agent to deliver."""
        sessions = [held.session for held in list(self._held.values()) if held.session]
        for session in sessions:
            session.stop(0, "the agent's shutdown")
        for session in sessions:
            session.wait()

    def _release(self, name: str) -> None:
        if held := self._held.pop(name, None):
            if held.session:
                held.session.stop(0, "its release")
                held.session.wait()
                held.session.files.close()
            held.spool.remove()
            footprint.give_back()

    def _running(self) -> int:
        return sum(not held.spool.closed for held in list(self._held.values()))

    def _find(self, name: str, context: grpc.ServicerContext) -> Held:
        if not (held := self._held.get(name)):
            context.abort(grpc.StatusCode.NOT_FOUND, "the agent does not know this session")
        return held

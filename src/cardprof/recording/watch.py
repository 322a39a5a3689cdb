"""Follows a session that runs, and stops it."""

import logging
import math
import time
from collections.abc import Callable

from cardprof.common.failures import to_error
from cardprof.common.text import counted
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.daemon_pb2_grpc import DaemonStub
from cardprof.recording.client import Client
from cardprof.recording.observer import Observer

log = logging.getLogger(__name__)

_NOTICE_INTERVAL_S = 30.0


def stop(client: Client, session: str, signal: int = 0, cause: str = "") -> None:
    """Asks a session to end, as `StopRequest` in agent.proto describes. It does not wait."""
    request = pb.StopSessionRequest(session=session, signal=signal, cause=cause)
    client.persist(lambda daemon: daemon.StopSession(request))


def follow(
    client: Client,
    session: str,
    on_state: Callable[[pb.Session], None],
    on_output: Callable[[int, bytes], None] | None,
) -> pb.Session:
    """Returns the session's final state. `on_state` is called about once a second until then."""
    request = pb.WatchSessionRequest(session=session, without_output=on_output is None)

    def read_updates(daemon: DaemonStub) -> pb.Session:
        state = pb.Session()
        for update in daemon.WatchSession(request):
            request.positions[:] = update.positions
            if update.HasField("session"):
                if (update.session.state, update.session.activity) != (state.state, state.activity):
                    name = pb.Session.State.Name(update.session.state).lower()
                    log.debug("session %s: %s", session, update.session.activity or name)
                state = update.session
                on_state(state)
            elif on_output:
                on_output(1, update.stdout)
                on_output(2, update.stderr)
        return state

    final = client.persist(read_updates)
    if final.state == pb.Session.FAILED:
        raise to_error(final.failure)
    return final


def progress_text(state: pb.Session, with_count: bool) -> str:
    """Returns what to show as progress. A program that writes to the terminal wants no count."""
    if state.state == pb.Session.FINISHED:
        return ""
    if state.state == pb.Session.RESOLVING or state.activity:
        return state.activity or "finishing"
    if with_count and state.state == pb.Session.RECORDING:
        return f"recording: {counted(state.samples, 'sample')}"
    return ""


class WaitNotice:
    """Tells the user which processes a stopped session waits for, without repeating itself."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._waiting_for = self._advice = ""
        self._told_s = -math.inf

    def update(self, waiting_for: str, advice: str = "") -> None:
        is_due = time.monotonic() - self._told_s >= _NOTICE_INTERVAL_S
        is_news = (is_due and waiting_for != self._waiting_for) or advice not in ("", self._advice)
        if waiting_for and is_news:
            self._waiting_for, self._advice, self._told_s = waiting_for, advice, time.monotonic()
            self._observer.tell(f"Waiting for {waiting_for}. {advice}".rstrip())

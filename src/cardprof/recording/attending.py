"""Starts a session, and stays with it: shows its progress, and passes stops on to it."""

import logging
from collections.abc import Callable
from contextlib import closing

from cardprof.common import link
from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_error
from cardprof.common.launching.caller import Caller
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.host import store_terms
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.daemon_pb2 import Session, StartSessionRequest, StartWindowsRequest
from cardprof.recording import host_command, watch
from cardprof.recording.client import Client
from cardprof.recording.observer import Observer
from cardprof.recording.request import Request
from cardprof.recording.signals import StopSignals

log = logging.getLogger(__name__)


def start(client: Client, request: Request, plan: Plan) -> str:
    """Returns the new session's id."""
    cards = request.cards or (LOCAL_CARD,)
    if client.description:
        link.check_plan(plan, client.description, "the daemon")
    log.debug("starting a session on %s", ", ".join(cards))
    start = StartSessionRequest(cards=cards, plan=plan, attended=not request.detach)
    if request.store:
        labels = store_terms.checked_labels(store_terms.parsed_labels(request.labels))
        window_s = request.window_s or store_terms.DEFAULT_WINDOW_S
        windows = StartWindowsRequest(start=start, window_s=window_s, labels=labels)
        session = client.call(lambda daemon: daemon.StartWindows(windows))
    else:
        session = client.call(lambda daemon: daemon.StartSession(start))
    if session.state == Session.FAILED:
        raise to_error(session.failure)
    return session.id


def attend(
    client: Client,
    session: str,
    request: Request,
    observer: Observer,
    signals: StopSignals,
    on_program_end: Callable[[], None] = lambda: None,
) -> int:
    """Returns the program's exit status, once the session has finished."""
    notice = watch.WaitNotice(observer)

    def show(state: Session) -> None:
        signals.set_program_runs(request.launches and state.state == Session.RECORDING)
        if state.state != Session.RECORDING:
            on_program_end()
        notice.update(state.waiting_for, signals.advice)
        observer.progress(
            watch.progress_text(state, with_count=not (request.launches or request.store))
        )

    signals.set_program_runs(request.launches)
    signals.pass_to(lambda stop: watch.stop(client, session, *stop))
    return watch.follow(
        client, session, show, observer.output if request.cards else None
    ).exit_status


def attend_host_command(
    client: Client,
    session: str,
    request: Request,
    caller: Caller,
    observer: Observer,
    signals: StopSignals,
) -> int:
    """Records until the host command has ended, and returns its exit status. Stops go to it."""
    notice = watch.WaitNotice(observer)

    def stop_session(was_killed: bool) -> None:
        signals.set_program_runs(False)
        cause = signals.first.cause if signals.first else "the end of the host's command"
        if was_killed:
            cause += ", after which the host's command had to be killed"
        watch.stop(client, session, cause=cause)

    def show(state: Session) -> None:
        if not command.runs:  # Until then the terminal is the command's.
            observer.progress(watch.progress_text(state, with_count=not request.store))

    signals.set_program_runs(True)
    command = host_command.HostCommand(
        request,
        caller,
        on_waiting=lambda waiting_for: notice.update(waiting_for, signals.advice),
        on_note=observer.tell,
        on_end=stop_session,
    )
    with closing(command):
        signals.pass_to(lambda stop: command.stop(stop.signal))
        try:
            final = watch.follow(client, session, show, None)
        except CardprofError:
            command.wait()  # A failed recording must not end the user's command.
            raise
        return command.wait() or final.exit_status

"""Starts the session for a request, and waits for its result."""

import logging
from contextlib import ExitStack, closing

from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_error
from cardprof.common.launching.caller import Caller
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.host.settings import Settings
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.daemon_pb2 import Session, StartSessionRequest
from cardprof.recording import client as clients
from cardprof.recording import detached, host_command, watch
from cardprof.recording.client import Client
from cardprof.recording.fetching import fetch_result
from cardprof.recording.local_agent import LocalAgent
from cardprof.recording.observer import Observer
from cardprof.recording.plan import plan_of
from cardprof.recording.request import Outcome, Request, unused_result_path
from cardprof.recording.sending import Sending
from cardprof.recording.signals import StopSignals
from cardprof.results.folder import ResultFolder

log = logging.getLogger(__name__)


def run(
    request: Request,
    caller: Caller,
    observer: Observer,
    signals: StopSignals,
    local: LocalAgent | None,
) -> Outcome:
    """Does all of `record`, apart from starting the local agent."""
    sending = Sending(request.sent_paths, observer)
    flags = SearchSettings((*map(SearchDir.parse, request.search_dirs), *sending.search_dirs))
    search = flags.then(Settings.read(Home.of_user(), request.config).search)
    output = request.output or unused_result_path()
    ResultFolder.check_unused(output)
    plan = plan_of(request, sending.files)
    if request.is_host_command:
        host_command.check_runnable(request.command[0])
    if request.detach:
        daemon = clients.required(request.daemon_address, request.credentials)
        sending.send(daemon, request.cards)
        session = _start(daemon, request, plan)
        detached.remember(session, request.output, search)
        return Outcome(session, None, 0)

    with ExitStack() as stack:
        client = None
        if not (local or request.has_ssh_card):
            client = clients.running(request.daemon_address, request.credentials)
        if not client:
            client = stack.enter_context(
                clients.embedded(local, output, flags, request.config, request.cards, observer.tell)
            )
        sending.send(client, request.cards)
        shares_terminal = request.is_host_command or (request.launches and local is not None)
        stack.enter_context(signals.handled(shares_terminal))
        session = _start(client, request, plan)
        try:
            if request.is_host_command:
                status = _attend_host_command(client, session, request, caller, observer, signals)
            else:
                status = _attend(client, session, request, observer, signals)
            if not client.is_embedded:
                fetch_result(client, session, output, search, observer)
        except KeyboardInterrupt:
            if not client.is_embedded:
                observer.tell(f"`cardprof session fetch {session}` can get the result later.")
            raise
        finally:
            if local and (crash := local.crash()):
                observer.tell(crash)
    return Outcome(session, output, status)


def _start(client: Client, request: Request, plan: Plan) -> str:
    """Returns the new session's id."""
    cards = request.cards or (LOCAL_CARD,)
    log.debug("starting a session on %s", ", ".join(cards))
    start = StartSessionRequest(cards=cards, plan=plan, attended=not request.detach)
    session = client.call(lambda daemon: daemon.StartSession(start))
    if session.state == Session.FAILED:
        raise to_error(session.failure)
    return session.id


def _attend(
    client: Client, session: str, request: Request, observer: Observer, signals: StopSignals
) -> int:
    """Returns the program's exit status, once the session has finished."""
    notice = watch.WaitNotice(observer)

    def show(state: Session) -> None:
        signals.set_program_runs(request.launches and state.state == Session.RECORDING)
        notice.update(state.waiting_for, signals.advice)
        observer.progress(watch.progress_text(state, with_count=not request.launches))

    signals.set_program_runs(request.launches)
    signals.pass_to(lambda stop: watch.stop(client, session, *stop))
    return watch.follow(
        client, session, show, observer.output if request.cards else None
    ).exit_status


def _attend_host_command(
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
            observer.progress(watch.progress_text(state, with_count=True))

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

"""Starts the session for a request, and waits for its result."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from cardprof.common.labels import RANK
from cardprof.common.launching.caller import Caller
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchDir, SearchSettings
from cardprof.host.settings import Settings
from cardprof.proto.agent_pb2 import Plan
from cardprof.recording import client as clients
from cardprof.recording import detached, host_command
from cardprof.recording.attending import attend, attend_host_command, start
from cardprof.recording.fetching import fetch_result
from cardprof.recording.host_card import HostRecording
from cardprof.recording.local_agent import LocalAgent
from cardprof.recording.observer import Observer
from cardprof.recording.plan import plan_of
from cardprof.recording.private_folder import PrivateFolder
from cardprof.recording.ranks import Rank
from cardprof.recording.request import Outcome, Request, unused_result_path
from cardprof.recording.sending import Sending
from cardprof.recording.signals import StopSignals
from cardprof.results.folder import ResultFolder

if TYPE_CHECKING:
    from cardprof.recording.storing import Storing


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
    settings = Settings.read(Home.of_user(), request.config)
    search = flags.then(settings.search)
    plan = plan_of(request, sending.files)
    start_at = partial(
        _record, request, plan, sending, caller, observer, signals, local, flags, search
    )
    rank = Rank.of(caller.environment) if local and not request.is_alone else None
    if rank and request.launches:
        plan.card_labels[RANK] = str(rank.number)
    if request.store:
        from cardprof.recording.storing import Storing

        if request.output:
            ResultFolder.check_unused(request.output)
        storing = Storing(request.store, settings.store, observer)
        with PrivateFolder() as scratch:
            outcome = start_at(scratch.path / "session", storing)
        if request.output:
            storing.write_result(request.output, search)
        return replace(outcome, result=request.output)
    if not rank:
        return start_at(request.output or unused_result_path())
    with rank.joined(request.output, search):
        outcome = start_at(rank.part)
    if outcome.exit_status and not signals.first:
        rank.linger()
    return Outcome(outcome.session, rank.result, outcome.exit_status, rank.is_last())


def _record(
    request: Request,
    plan: Plan,
    sending: Sending,
    caller: Caller,
    observer: Observer,
    signals: StopSignals,
    local: LocalAgent | None,
    flags: SearchSettings,
    search: SearchSettings,
    output: Path,
    storing: "Storing | None" = None,
) -> Outcome:
    ResultFolder.check_unused(output)
    if request.is_host_command:
        host_command.check_runnable(request.command[0])
    if request.detach:
        daemon = clients.required(request.daemon_address, request.credentials)
        sending.send(daemon, request.cards)
        session = start(daemon, request, plan)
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
        if request.with_host:
            host = stack.enter_context(closing(HostRecording(request, caller, output, flags)))
        session = start(client, request, plan)
        if storing:
            storing.start(client, session)
        try:
            if request.with_host:
                status = host.attend(client, session, observer, signals)
            elif request.is_host_command:
                status = attend_host_command(client, session, request, caller, observer, signals)
            else:
                status = attend(client, session, request, observer, signals)
            if storing:
                return Outcome(session, None, status, stored=storing.finish())
            if not client.is_embedded:
                fetch_result(client, session, output, search, observer)
            if request.with_host:
                host.add_to(output)
        except KeyboardInterrupt:
            if not (client.is_embedded or storing):
                observer.tell(f"`cardprof session fetch {session}` can get the result later.")
            raise
    if status and request.is_host_command and not (request.with_host or signals.first):
        with ResultFolder.open(output).changing() as manifest:
            if status != manifest.exit_status:  # That one is of a recording that failed.
                manifest.host_status = status
    return Outcome(session, output, status)

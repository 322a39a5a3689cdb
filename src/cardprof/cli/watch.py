"""Follows a session from the command line: its output, its end, and its result."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cardprof.analysis.advice import advise
from cardprof.analysis.notes import sentences
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.trace.kernels import kernels
from cardprof.cli import tables
from cardprof.cli.client import Client
from cardprof.cli.commands.advise import print_findings
from cardprof.cli.render import printing
from cardprof.cli.render.progress import Progress
from cardprof.common.errors import CardprofError
from cardprof.common.failures import to_error
from cardprof.common.text import counted
from cardprof.daemon.sessions import transfer
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchSettings
from cardprof.proto import daemon_pb2 as pb
from cardprof.proto.daemon_pb2_grpc import DaemonStub
from cardprof.results.folder import ResultFolder
from cardprof.results.result import Result
from cardprof.symbols.search.store import Cache

_SUMMARY_ROWS = 10
_SUMMARY_FINDINGS = 3
_ECHO_S = 1.0  # A signal that is sent to both a process and its group arrives twice.
_CAUSES = {signal.SIGINT: "Ctrl-C", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "a hang-up"}


def stop(client: Client, session: str, cause: str = "", number: int = 0) -> None:
    request = pb.StopSessionRequest(session=session, signal=number, cause=cause)
    client.persist(lambda daemon: daemon.StopSession(request))


@contextmanager
def stopping_on_signals(client: Client, session: str) -> Iterator[None]:
    """The first signal ends the session in order. A later one gives up waiting for that."""
    first_s: float | None = None

    def ask(number: signal.Signals) -> None:
        with suppress(CardprofError):
            stop(
                client,
                session,
                _CAUSES[number],
                signal.SIGTERM if number == signal.SIGHUP else number,
            )

    def handle(number: int, _: object) -> None:
        nonlocal first_s
        if first_s is None:
            first_s = time.monotonic()
            threading.Thread(target=ask, args=(signal.Signals(number),), daemon=True).start()
        elif time.monotonic() - first_s > _ECHO_S:
            raise KeyboardInterrupt

    heeded = [n for n in _CAUSES if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def watch(client: Client, session: str, with_output: bool, owns_terminal: bool) -> pb.Session:
    """Returns the final state. While a program may write to the terminal, no progress shows."""
    request = pb.WatchSessionRequest(session=session, without_output=not with_output)

    def follow(daemon: DaemonStub) -> pb.Session:
        state = pb.Session()
        for update in daemon.WatchSession(request):
            request.positions[:] = update.positions
            if not update.HasField("session"):
                progress.clear()
                _pass_on(1, update.stdout)
                _pass_on(2, update.stderr)
                continue
            state = update.session
            if state.state == pb.Session.RESOLVING or state.activity:
                progress(state.activity or "finishing")
            elif owns_terminal and state.state == pb.Session.RECORDING:
                progress(f"recording: {counted(state.samples, 'sample')}")
            else:
                progress.clear()
        return state

    with Progress() as progress:
        final = client.persist(follow)
    if final.state == pb.Session.FAILED:
        raise to_error(final.failure)
    return final


def _pass_on(descriptor: int, data: bytes) -> None:
    with suppress(BrokenPipeError):  # As in `| head`. The session is still wanted.
        while data:
            data = data[os.write(descriptor, data) :]


def fetch(client: Client, session: str, output: Path, search: SearchSettings) -> None:
    """The user's own search directories are applied here, with the user's own rights."""
    cache = Cache(Home.of_user().cache)
    request = pb.FetchResultRequest(session=session, cached=cache.content_hashes())

    def download(daemon: DaemonStub) -> None:
        with ResultFolder.claimed(output):
            transfer.receive(daemon.FetchResult(request), output, cache)

    with Progress() as progress:
        progress("fetching the result")
        client.persist(download)
    if search != SearchSettings():
        with tables.opened(output) as result:
            result.resolve(search.then(result.folder.manifest.search))


def summarise(path: Path) -> None:
    with tables.opened(path) as result:
        launches = kernels(result, Selection())
        table = hotspots(result, Selection(), totals=False)
        notes = sentences.on_recording(result) + table.notes
    rows = [row for row in table.rows[:_SUMMARY_ROWS] if row["samples"]]
    print(file=sys.stderr)
    if launches.rows:
        printing.print_table(launches.columns, launches.rows[:_SUMMARY_ROWS], sys.stderr)
        if (left := len(launches.rows) - _SUMMARY_ROWS) > 0:
            launches.notes.insert(0, f"`cardprof kernels` shows {left:,} more.")
        printing.print_notes([*launches.notes, ""], sys.stderr, after_rows=True)
    printing.print_table(table.columns, rows, sys.stderr)
    notes.append(f"For more, run `cardprof report {sentences.quoted_path(result)}`.")
    printing.print_notes(notes, sys.stderr, after_rows=bool(rows))
    _advise(result)


def _advise(result: Result) -> None:
    """Comes last, so that the summary never waits for it."""
    table = advise(result, Selection(), is_quick=True)
    if table.rows:
        print(file=sys.stderr)
        print_findings(table.rows[:_SUMMARY_FINDINGS], len(result.cards) > 1, sys.stderr)
        left = len(table.rows) - _SUMMARY_FINDINGS
        more = f"{left:,} more" if left > 0 else "this again, with any source lines"
        table.notes.append(f"`cardprof advise {sentences.quoted_path(result)}` shows {more}.")
    printing.print_notes(table.notes, sys.stderr, after_rows=bool(table.rows))


@contextmanager
def forwarding_termination(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Ctrl-C reaches a child by itself. A SIGTERM meant for us alone does not."""
    before = signal.signal(signal.SIGTERM, lambda number, _: process.send_signal(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)

"""`cardprof session`: lists, waits for, stops, fetches and resolves a daemon's sessions."""

import sys
from datetime import UTC, datetime
from pathlib import Path

import click

from cardprof.analysis.table import Column, Table, Unit
from cardprof.cli import options
from cardprof.cli.render import printing
from cardprof.cli.render.summary import summarise
from cardprof.cli.render.terminal import Terminal
from cardprof.common.text import counted
from cardprof.host.home import Home
from cardprof.host.search_settings import SearchSettings
from cardprof.host.settings import Settings
from cardprof.proto import daemon_pb2 as pb
from cardprof.recording import client as clients
from cardprof.recording import detached, watch
from cardprof.recording.client import Client

_COLUMNS = [
    Column("session", "Session"),
    Column("state", "State"),
    Column("samples", "Samples", Unit.COUNT),
    Column("owner", "Owner"),
    Column("cards", "Cards"),
    Column("activity", "Activity"),
]
_one_session = options.together(click.argument("session"), options.daemon)


@click.group("session")
def command() -> None:
    """List, wait for, stop and fetch a daemon's sessions."""


@command.command("list")
@options.form
@options.daemon
def list_(form: str, address: str | None, credentials: Path | None) -> None:
    """List the running sessions, and those whose results the daemon keeps."""
    reply = clients.required(address, credentials).call(
        lambda daemon: daemon.ListSessions(pb.ListSessionsRequest())
    )
    rows = [
        {
            "session": session.id,
            "state": pb.Session.State.Name(session.state).lower(),
            "samples": session.samples,
            "unnamed_samples": session.unnamed_samples,
            "owner": session.owner,
            "cards": ",".join(session.cards),
            "activity": session.activity or None,
            "created": datetime.fromtimestamp(session.created_unix_s, UTC).isoformat()
            if session.created_unix_s
            else None,
            "exit_status": session.exit_status if session.state == pb.Session.FINISHED else None,
        }
        for session in reply.sessions
    ]
    printing.show(Table(_COLUMNS, rows, [] if rows else ["There are no sessions."]), form)


@command.command()
@_one_session
@options.quiet
def wait(session: str, quiet: bool, address: str | None, credentials: Path | None) -> int:
    """Show a session's output, wait for its end, and exit with its program's status."""
    return _wait_for_end(
        clients.required(address, credentials), session, quiet, with_output=True
    ).exit_status


@command.command()
@_one_session
@options.quiet
def stop(session: str, quiet: bool, address: str | None, credentials: Path | None) -> None:
    """Stop a session, and wait for its result.

    A program that the session launched gets SIGTERM, and the time that `record --grace` allowed it
    to end.
    """
    client = clients.required(address, credentials)
    watch.stop(client, session)
    _wait_for_end(client, session, quiet, with_output=False)


@command.command()
@_one_session
@click.option(
    "-o",
    "--output",
    type=options.PATH,
    metavar="DIR",
    help="Write the result to this new folder. The default is the -o that `record --detach` was "
    "given, or else the first unused name of r000.cardprof, r001.cardprof and so on.",
)
@options.search
@options.quiet
def fetch(
    session: str,
    quiet: bool,
    output: Path | None,
    search_dirs: tuple[str, ...],
    config: Path | None,
    address: str | None,
    credentials: Path | None,
) -> None:
    """Copy a finished session's result from the daemon."""
    search = options.from_flags(search_dirs).then(Settings.read(Home.of_user(), config).search)
    _fetch(clients.required(address, credentials), session, output, search, quiet)


@command.command()
@_one_session
def resolve(session: str, address: str | None, credentials: Path | None) -> None:
    """Make the daemon look for a stored result's names again, in its search directories."""
    state = clients.required(address, credentials).call(
        lambda daemon: daemon.ResolveSession(pb.SessionRequest(session=session))
    )
    print(f"{state.unnamed_samples:,} of {counted(state.samples, 'sample')} have no name.")


def _wait_for_end(client: Client, session: str, quiet: bool, with_output: bool) -> pb.Session:
    """Returns the session's final state, and fetches its result if it was started with -o."""
    with Terminal(quiet) as terminal:
        notice = watch.WaitNotice(terminal)

        def show(state: pb.Session) -> None:
            notice.update(state.waiting_for)
            terminal.progress(watch.progress_text(state, with_count=not with_output))

        final = watch.follow(client, session, show, terminal.output if with_output else None)
    if detached.has_output(session):
        _fetch(client, session, None, SearchSettings(), quiet)
    else:
        print(
            f"Finished with {counted(final.samples, 'sample')}. Next: `cardprof session fetch "
            f"{session}`.",
            file=sys.stderr,
        )
    return final


def _fetch(
    client: Client, session: str, output: Path | None, search: SearchSettings, quiet: bool
) -> None:
    with Terminal(quiet, session_runs=False) as terminal:
        result = detached.fetch(client, session, output, search, terminal)
    summarise(result, quiet)

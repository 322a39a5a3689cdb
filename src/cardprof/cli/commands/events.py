"""`cardprof events`: lists the events that a card can sample or count."""

from pathlib import Path

import click

from cardprof.analysis.table import Column, Table
from cardprof.cli import options
from cardprof.cli.render import printing
from cardprof.common.text import counted, printable
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.proto.agent_pb2 import ListEventsRequest
from cardprof.proto.daemon_pb2 import ListCardEventsRequest
from cardprof.recording.client import daemon_for

_COLUMNS = [
    Column("event", "Event"),
    Column("kind", "Kind"),
    Column("use", "Use with"),
    Column("detail", ""),
]
# The flags that take an event, by whether it can be sampled and whether it can be counted.
_FLAGS = {
    (True, True): "-e, --count",
    (True, False): "-e",
    (False, True): "--count",
    (False, False): None,
}


@click.command("events")
@click.argument("pattern", default="")
@click.option(
    "--card",
    metavar="NAME|ssh://HOST",
    help="List the events of this card instead of this machine.",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Also list the events that the card could not open, with the reason.",
)
@options.form
@options.daemon
def command(
    pattern: str,
    card: str | None,
    everything: bool,
    form: str,
    address: str | None,
    credentials: Path | None,
) -> None:
    """List the events that a card can sample or count.

    With PATTERN, only the events that have it in their name are listed.
    """
    request = ListCardEventsRequest(
        card=card or LOCAL_CARD, request=ListEventsRequest(pattern=printable(pattern.strip("* ")))
    )
    with daemon_for(card, address, credentials) as client:
        answer = client.call(lambda daemon: daemon.ListCardEvents(request))
    rows = [
        {
            "event": entry.name,
            "kind": entry.kind,
            "can_sample": entry.can_sample,
            "can_count": entry.can_count,
            "use": _FLAGS[entry.can_sample, entry.can_count],
            "detail": entry.problem or entry.description,
        }
        for entry in answer.entries
        if entry.can_sample or entry.can_count or everything
    ]
    notes = list(answer.notes)
    if hidden := len(answer.entries) - len(rows):
        notes.append(f"{counted(hidden, 'event')} did not open; --all says why.")
    elif not rows:
        notes.insert(0, f"No event is listed for {pattern}.")
    printing.show(Table(_COLUMNS, rows, notes), form)

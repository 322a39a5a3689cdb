"""`cardprof doctor`: prints the checks of a card, with a fix for each problem."""

from pathlib import Path

import click

from cardprof.analysis.table import Column, Table
from cardprof.cli import options
from cardprof.cli.render import printing
from cardprof.daemon.trust.registry import LOCAL_CARD
from cardprof.proto.agent_pb2 import Check
from cardprof.proto.daemon_pb2 import CheckCardRequest
from cardprof.recording.client import daemon_for

_COLUMNS = [Column("check", "Check"), Column("status", "Status"), Column("detail", "Detail")]


@click.command("doctor")
@click.option("--card", metavar="NAME|ssh://HOST", help="Check this card instead of this machine.")
@options.form
@options.daemon
def command(card: str | None, form: str, address: str | None, credentials: Path | None) -> int:
    """Check that a card can be profiled, and say what to fix."""
    with daemon_for(card, address, credentials) as client:
        checks = client.call(
            lambda daemon: daemon.CheckCard(CheckCardRequest(card=card or LOCAL_CARD))
        ).checks
    rows = [
        {
            "card": card or LOCAL_CARD,
            "check": check.name,
            "status": Check.Status.Name(check.status).lower(),
            "detail": check.detail,
            "fix": check.fix or None,
        }
        for check in checks
    ]
    fixes = [f"To fix {check.name}: {check.fix}." for check in checks if check.fix]
    printing.show(Table(_COLUMNS, rows, fixes), form)
    return 1 if any(check.status == Check.FAILED for check in checks) else 0

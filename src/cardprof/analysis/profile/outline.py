"""A result in one row: what ran, and whether anything was lost or has no name."""

import shlex

from cardprof.analysis.notes.losses import loss_notes, lost_samples
from cardprof.analysis.profile.unnamed import unnamed
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.table import Table
from cardprof.analysis.trace import kernels, trace_cells, trace_groups, trace_keys
from cardprof.results.result import Result


def command_of(result: Result) -> str:
    summaries = [card.index.summary for card in result.cards]
    return next((shlex.join(summary.command) for summary in summaries if summary.command), "")


def outline(result: Result, selection: Selection) -> Table:
    """Returns the one row. Its losses are those of the whole session, whatever is selected."""
    selected = select(result, selection)
    losses = [
        lost_samples(card, number)
        for card in result.cards
        for number in range(len(card.index.summary.events))
    ]
    lost_trace_records = sum(sum(c.index.summary.trace_losses.values()) for c in result.cards)
    has_failed = any(c.index.summary.signal or c.index.summary.exit_code for c in result.cards)
    launched = trace_groups.by_keys(
        result, selection, trace_cells.LAUNCHES, kernels.COMMAND_LABELLERS, [trace_keys.KERNEL]
    )
    row = {
        "launches": sum(int(group["count"].sum()) for group in launched.groups),
        "kernels": len(launched.groups),
        "is_troubled": bool(loss_notes(result) or lost_trace_records or has_failed),
        "event": selected.event,
        "samples": selected.count,
        # The rows of an event such as device-time are stretches of time, and not samples.
        "total_ns": (selected.weight if selected.count else 0) if selected.derived else None,
        "unnamed_share": sum(share for _, share in unnamed(selected).values()),
        "lost_at_least": sum(at_least for _, at_least in losses),
        "is_loss_known": all(exact is not None for exact, _ in losses),
        "lost_trace_records": lost_trace_records,
    }
    return Table([], [row], selected.notes)

"""What a point of the timeline leads to: a command's call and stack, and the gap around a time."""

import numpy as np

from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.select.user_frames import user_frames
from cardprof.analysis.table import Row, Table
from cardprof.common.errors import CardprofError
from cardprof.results.gaps import gaps
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import Purpose

COMMANDS, CALLS = "commands", "calls"
_MOST_COMMANDS = 50


def linked(card: Card, table: str, row: int) -> Table:
    """Returns one row, with a call, the commands that it enqueued, and their stack."""
    commands, calls = card.index.trace.table(COMMANDS), card.index.trace.table(CALLS)
    if row >= len(card.index.trace.table(table)["start"]):
        raise CardprofError("this result has no such call or command")
    if table == COMMANDS:
        made, enqueued = np.array([row]), commands["enqueued"][row]
        is_around = (calls["start"] <= enqueued) & (enqueued <= calls["end"])
        around = np.flatnonzero(is_around & (calls["thread"] == commands["thread"][row]))
        making = around[np.argsort(-calls["start"][around])[:1]]  # The innermost.
        node = commands["node"][row]
    else:
        making, times = np.array([row]), commands["enqueued"]
        is_inside = (calls["start"][row] <= times) & (times <= calls["end"][row])
        made = np.flatnonzero(is_inside & (commands["thread"] == calls["thread"][row]))
        made = made[np.argsort(commands["start"][made], kind="stable")]
        node = calls["node"][row]
    notes = []
    if not len(making):
        notes.append("The call that enqueued this command was not traced.")
    if len(made) > _MOST_COMMANDS:
        notes.append(f"Of its {len(made):,} commands, the first {_MOST_COMMANDS} are shown.")
    if not node:
        notes.append("Only the calls that enqueue a command or wait for one have a stack.")
    found = {"call": next(iter(_spans(card, CALLS, making)), None), "stack": _stack(card, node)}
    return Table([], [found | {COMMANDS: _spans(card, COMMANDS, made[:_MOST_COMMANDS])}], notes)


def gap_at(card: Card, device: str, session_ns: int) -> Table:
    """Returns the gap around a time, with the command that ended it, or why there is none."""
    commands, texts = card.index.trace.table(COMMANDS), card.index.trace.lists.texts
    if gaps not in card.remembered:
        card.remembered[gaps] = gaps(commands)
    starts, ends, rows = card.remembered[gaps]
    is_device, time_ns = (
        np.array([text == device for text in texts], bool),
        card.to_column_ns(session_ns),
    )
    around = np.flatnonzero((starts <= time_ns) & (time_ns < ends))
    for place in around[is_device[commands["device"][rows[around]]]].tolist():
        start_ns, end_ns = to_session_ns(card, np.array([starts[place], ends[place]])).tolist()
        (command,) = _spans(card, COMMANDS, rows[place : place + 1])
        return Table([], [{"start_ns": start_ns, "end_ns": end_ns, "ended_by": command}])
    is_own = is_device[commands["device"]]
    has_begun, has_ended = (commands[edge][is_own] <= time_ns for edge in ("start", "end"))
    if not has_begun.any():
        note = "The device had not had its first command yet."
    elif has_ended.all():
        note = "The device had run its last command by then."
    elif (has_begun & ~has_ended).any():
        note = "The device was busy then, with a command of another queue."
    else:
        note = "The recording was paused between these commands."
    return Table([], [], [note])


def _spans(card: Card, name: str, rows: Array) -> list[Row]:
    table, lists = card.index.trace.table(name), card.index.trace.lists
    spans = []
    for row in rows.tolist():
        start_ns, end_ns = to_session_ns(card, np.array([table["start"][row], table["end"][row]]))
        span = {"table": name, "row": row, "name": lists.texts[table["name"][row]]}
        span |= {"start_ns": int(start_ns), "end_ns": int(end_ns)}
        if name == COMMANDS:
            span["queue"] = int(table["queue"][row])
            span["is_kernel"] = bool(table["purpose"][row] == Purpose.KERNEL)
        else:
            thread = lists.threads[table["thread"][row]]
            span |= {"tid": thread.tid, "thread": thread.name}
        spans.append(span)
    return spans


def _stack(card: Card, node: int) -> list[Row]:
    """Returns a stack's frames, innermost first, with the user's own marked."""
    (number,), known = user_frames(card, np.array([node]))
    users, frames = known[number], list[Row]()
    while node:
        node, location = card.index.nodes[["parent", "label"]][node].tolist()
        function = card.names.functions[card.names.function_of_location[location]]
        chain = card.lines.chains[card.lines.chain_of_location[location]]
        frame: Row = {"function": function.name, "module": function.module, "where": function.where}
        is_users = bool(users) and (function == users.function or users.source in chain)
        source = users.source if users and is_users else next(reversed(chain), None)
        frame |= {
            "file": (source and source.file) or None,
            "line": (source and source.line) or None,
        }
        frames.append(frame | {"is_users": is_users})
        users = None if is_users else users
    return frames

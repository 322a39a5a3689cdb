"""Works out the columns of a command that depend on its device's other commands.

They are `exclusive` and `follows_pause`, which tables.py explains. Each function needs only a part
of the table at a time.
"""

from collections.abc import Iterable

import numpy as np

from cardprof.results.trace.arrays import Array, groups, taken
from cardprof.results.trace.tables import Columns

COLUMNS = ("device", "start", "end")
_NEVER_NS = -(1 << 62)


def exclusive(commands: Columns) -> Array:
    """Returns the commands' exclusive times, as they would be if there were no others."""
    starts, ends = commands["start"], commands["end"]
    times = np.zeros(len(starts), np.int64)
    for rows in groups(commands["device"]):
        rows = rows[np.argsort(starts[rows])]
        busy_until = np.maximum.accumulate(np.append(_NEVER_NS, ends[rows[:-1]]))
        times[rows] = np.maximum(ends[rows] - np.maximum(starts[rows], busy_until), 0)
    return times


def shorten(commands: Columns, others: Columns, win_ties: bool) -> bool:
    """Takes from the commands' `exclusive` what `others` cover. Returns whether that is anything.

    With `win_ties`, a command comes before another that starts at the same time.
    """
    others, has_changed = taken(others, _near(others, commands)), False
    for its in groups(others["device"]):
        its = its[np.argsort(others["start"][its])]
        its_own = taken(others, its)
        is_same = commands["device"] == its_own["device"][0]
        rows = np.flatnonzero(is_same & _near(commands, its_own))
        starts, ends = commands["start"][rows], commands["end"][rows]
        earlier = np.searchsorted(its_own["start"], starts, "left" if win_ties else "right")
        busy_until = np.maximum.accumulate(np.append(_NEVER_NS, its_own["end"]))[earlier]
        times = np.minimum(np.maximum(ends - busy_until, 0), commands["exclusive"][rows])
        has_changed |= bool((times < commands["exclusive"][rows]).any())
        commands["exclusive"][rows] = times
    return has_changed


def _near(some: Columns, others: Columns) -> Array:
    return np.asarray((some["end"] > others["start"].min()) & (some["start"] < others["end"].max()))


def following_pauses(parts: Iterable[Columns], paused: list[tuple[int, int]]) -> list[int]:
    """Returns the rows of the commands that are their device's first after a pause.

    `parts` are the whole table, one after the other, with the column `enqueued` too.
    """
    edges, offset = np.array(paused, np.int64).ravel(), 0
    firsts = []  # For each part, device and time between pauses: the command that started first.
    for part in parts:
        devices, starts = part["device"], part["start"]
        passed = np.searchsorted(edges, part["enqueued"], "right")
        for rows in groups(passed << 32 | devices):
            row = int(rows[starts[rows].argmin()])
            firsts.append((int(starts[row]), offset + row, int(devices[row]), int(passed[row])))
        offset += len(starts)
    found, reached = [], dict[int, int]()
    for _, row, device, count in sorted(firsts):
        if count > reached.setdefault(device, count):
            reached[device] = count
            found.append(row)
    return found

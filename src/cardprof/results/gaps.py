"""When a device was idle. Every table and event about idle time starts from here."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cardprof.results.trace.arrays import Array, groups, stable_order
from cardprof.results.trace.pieces import Pieces
from cardprof.results.trace.tables import Columns


class Gaps(NamedTuple):
    """The times between a device's first command and its last in which no command ran on it.

    They come device by device, in order of time. A gap belongs to the command that ended it, and so
    to the thread that enqueued that command.
    """

    starts: Array
    ends: Array
    commands: Array  # For each gap, the row of the command that ended it.


def gaps(commands: Columns, across_pauses: bool = False) -> Gaps:
    """Returns the gaps of all devices in a card's whole table of commands.

    Nobody knows what a device did in a time that has a pause in it, so that is no gap. With
    `across_pauses`, those times are returned instead.
    """
    found = _before(commands, np.arange(len(commands["start"])), {}, across_pauses)
    return Gaps(*np.concatenate([np.empty((3, 0), np.int64), *(n for _, n in found)], axis=1))


def gaps_in_parts(commands: Pieces, across_pauses: bool = False) -> Iterator[tuple[int, Gaps]]:
    """Yields the same gaps a bounded part at a time, each of one device, with that device."""
    busy_until: dict[int, int] = {}
    for rows in commands.by_start():
        yield from _before(commands.table, rows, busy_until, across_pauses)


def _before(
    commands: Columns, chosen: Array, busy_until: dict[int, int], across_pauses: bool
) -> Iterator[tuple[int, Gaps]]:
    """Yields the gaps that these rows end. `busy_until` carries on from earlier rows."""
    for places in groups(commands["device"][chosen]):
        rows = chosen[places]
        rows = rows[stable_order(commands["start"][rows])]
        device, starts = int(commands["device"][rows[0]]), commands["start"][rows]
        ends = np.append(busy_until.get(device, starts[0]), commands["end"][rows])
        ends = np.maximum.accumulate(ends)
        busy_until[device] = int(ends[-1])
        is_gap = (starts > ends[:-1]) & (commands["follows_pause"][rows] == across_pauses)
        yield device, Gaps(ends[:-1][is_gap], starts[is_gap], rows[is_gap])

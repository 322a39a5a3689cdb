"""When a device was idle. Every table and event about idle time starts from here."""

from typing import NamedTuple

import numpy as np

from cardprof.results.trace.arrays import Array, groups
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
    starts, ends = commands["start"], commands["end"]
    found = [np.empty((3, 0), np.int64)]
    for rows in groups(commands["device"]):
        rows = rows[np.argsort(starts[rows], kind="stable")]
        busy_until, following = np.maximum.accumulate(ends[rows[:-1]]), rows[1:]
        is_gap = starts[following] > busy_until
        is_gap &= commands["follows_pause"][following] == across_pauses
        found.append(np.stack([busy_until, starts[following], following])[:, is_gap])
    return Gaps(*np.concatenate(found, axis=1))

"""What the host was doing while devices were idle, and where in the user's code."""

import enum
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.places import spelt
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.select.user_frames import UserFrame, user_frames
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.pieces import Pieces
from cardprof.results.trace.records import Purpose
from cardprof.results.waits import intervals
from cardprof.results.waits.intervals import NONE, Intervals
from cardprof.results.waits.marks import Mark
from cardprof.results.waits.store import DEVICE_IDLE


class Doing(enum.IntEnum):
    COMPUTING = enum.auto()
    WAITING = enum.auto()
    FOR_THREAD = enum.auto()
    FOR_PROCESS = enum.auto()
    FOR_GIL = enum.auto()
    IN_CALL = enum.auto()  # One that waits for the device, or enqueues another command.
    LATENCY = enum.auto()
    READY = enum.auto()
    UNKNOWN = enum.auto()


WORDS = {
    Doing.COMPUTING: "computed or launched",
    Doing.WAITING: "was blocked",
    Doing.FOR_THREAD: "waited for another thread",
    Doing.FOR_PROCESS: "waited for another process",
    Doing.FOR_GIL: "waited for the GIL",
    Doing.IN_CALL: "returned from an earlier call",
    Doing.LATENCY: "launched a command",
    Doing.READY: "waited for a CPU",
    Doing.UNKNOWN: "did something that was not recorded",
}
_BY_MARK = {
    Mark.FOR_THREAD: Doing.FOR_THREAD,
    Mark.FOR_PROCESS: Doing.FOR_PROCESS,
    Mark.FOR_GIL: Doing.FOR_GIL,
    Mark.LATENCY: Doing.LATENCY,
    Mark.READY: Doing.READY,
    Mark.NO_SWITCHES: Doing.UNKNOWN,
    Mark.UNBORN: Doing.UNKNOWN,
}


@dataclass
class Cause:
    """The idle time that the host spent in one way, in one of the user's functions."""

    doing: Doing
    ns: int
    frame: UserFrame | None  # With the line that has most of that time.
    other: UserFrame | None  # If it waited for another thread: where that mostly was.

    @property
    def phrase(self) -> str:
        words = f"passed while the host {WORDS[self.doing]}"
        if self.frame:
            words += f" in {spelt(self.frame, is_whole_function=True)}"
        if self.other:
            words += f", which was mostly in {spelt(self.other, is_whole_function=True)}"
        return words


def in_session_time(profile: Profile, starts: Array, ends: Array) -> Intervals:
    return Intervals(to_session_ns(profile.card, starts), to_session_ns(profile.card, ends))


@dataclass
class IdleTime:
    """Rows of the event `device-idle`. Their times are the session's."""

    card: Card  # With that event's stacks.
    reads_lines: bool
    times: Intervals
    ended_by: Array  # The row of the command that ended each one's gap.
    doings: Array
    nodes: Array
    launching_nodes: Array  # Without what other threads did meanwhile.

    @classmethod
    def of(cls, profile: Profile) -> "IdleTime":
        """Returns all rows of the profile's card."""
        profile.afford(profile.card.index.summary.rows)
        profile.afford(len(profile.card.index.turns))
        return cls.of_rows(profile, profile.card.derived(DEVICE_IDLE), slice(None))

    @classmethod
    def of_rows(cls, profile: Profile, card: Card, chosen: Array | slice) -> "IdleTime":
        """Returns some rows of `card`, which is the profile's with that event."""
        names = ("time", "period", "node", "is_running")
        columns = {name: card.index.columns[name][chosen] for name in names}
        # Sums have no command of their own.
        ended_by = card.index.columns.get(
            "ended_by", np.broadcast_to(NONE, card.index.summary.rows)
        )
        starts = columns["time"]
        times = in_session_time(profile, starts, starts + columns["period"].astype(np.int64))
        doings = np.where(columns["is_running"], Doing.COMPUTING, Doing.WAITING).astype(np.uint8)
        doings[np.isin(columns["node"], profile.shared(_call_nodes))] = Doing.IN_CALL
        stacks, places = np.unique(columns["node"], return_inverse=True)
        marked, launching = (array[places] for array in _outermost_marks(card, stacks))
        doings = np.where(marked, marked, doings)
        reads_lines = not profile.is_quick
        return cls(card, reads_lines, times, ended_by[chosen], doings, columns["node"], launching)

    def _taken(self, rows: Array, times: Intervals) -> "IdleTime":
        names = ("ended_by", "doings", "nodes", "launching_nodes")
        return replace(self, times=times, **{name: getattr(self, name)[rows] for name in names})

    def within(self, periods: Periods, ended_by: Array) -> "IdleTime":
        """Returns what lies in these periods, of the gaps that these commands ended."""
        rows = np.flatnonzero(np.isin(self.ended_by, ended_by))
        times, kept, _ = intervals.overlaps(
            self.times.take(rows), Intervals(periods.starts, periods.ends)
        )
        return self._taken(rows[kept], times)

    def without(self, *doings: Doing) -> "IdleTime":
        rows = np.flatnonzero(~np.isin(self.doings, doings))
        return self._taken(rows, self.times.take(rows))

    @property
    def total_ns(self) -> int:
        return int(self.times.lengths.sum())

    def time_of(self, doing: Doing) -> int:
        return int(self.times.lengths[self.doings == doing].sum())

    def time_after_calls(self) -> int:
        """Returns the time in gaps that began while the host was in a call that waits."""
        trace, columns = self.card.index.trace, self.card.index.columns
        waiting = np.setdiff1d(trace.table("calls")["node"], self._launches())
        after_wait = columns["ended_by"][np.isin(columns["node"], waiting)]
        return int(self.times.lengths[np.isin(self.ended_by, after_wait)].sum())

    def _launches(self) -> Array:
        commands = self.card.index.trace.table("commands")
        return np.asarray(commands["node"][commands["purpose"] == Purpose.KERNEL])

    def causes(self) -> list[Cause]:
        """Returns the causes, the largest first."""
        both = np.concatenate([self.launching_nodes, self.nodes])
        numbers, frames = user_frames(self.card, both, reads_lines=self.reads_lines)
        keys = np.ravel_multi_index(
            (self.doings, *np.split(numbers, 2)), (max(Doing) + 1, len(frames), len(frames))
        )
        distinct, places = np.unique(keys, return_inverse=True)
        lines: dict[tuple[Doing, object], Counter[UserFrame | None]] = defaultdict(Counter)
        others: dict[tuple[Doing, object], Counter[UserFrame | None]] = defaultdict(Counter)
        for key, ns in zip(distinct.tolist(), np.bincount(places, self.times.lengths), strict=True):
            rest, other = divmod(key, len(frames))
            doing, frame = Doing(rest // len(frames)), frames[rest % len(frames)]
            cause = doing, frame.function if frame else None
            lines[cause][frame] += int(ns)
            others[cause][None if frames[other] == frame else frames[other]] += int(ns)
        # A function that both prepares launches and makes them is one cause.
        for doing, function in [key for key in lines if key[0] == Doing.LATENCY]:
            computing = lines.get((Doing.COMPUTING, function))
            if computing and 2 * computing.total() >= lines[doing, function].total():
                computing.update(lines.pop((doing, function)))
                others[Doing.COMPUTING, function].update(others[doing, function])
        found = [
            Cause(cause[0], times.total(), times.most_common(1)[0][0], _mostly(others[cause]))
            for cause, times in lines.items()
        ]
        return sorted(found, key=lambda cause: -cause.ns)


def _call_nodes(profile: Profile) -> Array:
    """Returns the stacks that traced calls have."""
    calls = Pieces.of(profile.card.index.trace, "calls")
    is_used = np.zeros(len(profile.card.index.nodes), bool)
    for rows in calls.read():
        is_used[calls.table["node"][rows]] = True
    return np.flatnonzero(is_used)


def _mostly(times: Counter[UserFrame | None]) -> UserFrame | None:
    """Returns the busiest line of the function that has more than half of the time, if any."""
    by_function: Counter[object] = Counter()
    for frame, ns in times.items():
        by_function[frame and frame.function] += ns
    function, ns = by_function.most_common(1)[0]
    if 2 * ns <= times.total():
        return None
    return next(frame for frame, _ in times.most_common() if (frame and frame.function) == function)


def _outermost_marks(card: Card, stacks: Array) -> tuple[Array, Array]:
    """Returns what each stack's outermost mark says, or 0, and its node, or else the stack's."""
    by_name = {mark.frame: doing for mark, doing in _BY_MARK.items()}
    of_function = np.array([by_name.get(f.module, 0) for f in card.names.functions], np.uint8)
    parents, labels = card.index.nodes["parent"], card.index.nodes["label"]
    doings, nodes = np.zeros(len(stacks), np.uint8), stacks.copy()
    at, climbing = stacks.copy(), np.flatnonzero(stacks)
    while len(climbing):
        found = of_function[card.names.function_of_location[labels[at[climbing]]]]
        marked = climbing[found > 0]
        doings[marked], nodes[marked] = found[found > 0], at[marked]
        at[climbing] = parents[at[climbing]]
        climbing = climbing[at[climbing] > 0]
    return doings, nodes

"""The spans in which CPUs sat idle, and what the threads were doing instead."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.table import Row
from cardprof.analysis.timeline.cpu_time import CpuTime
from cardprof.common.text import counted
from cardprof.results.decode import native
from cardprof.results.waits.events import blocked_reads
from cardprof.symbols.model import CUT_STACK

MOST_HOLES = 10
_SHORTEST_NS = 1_000_000
_BUSY_SHARE = 0.75  # With this many of the CPUs busy, or more, there is no hole.
_MOST_FRAMES = 4
_MOST_PLACES = 3
_IN_LINUX = ("vmlinux", ".ko", "[linux]")


@dataclass
class Hole:
    start_ns: int
    end_ns: int
    idle_ns: float  # Added up over the CPUs.


def largest(usage: CpuTime, most: int) -> list[Hole]:
    """Returns the holes with the most idle time. A very short burst of work does not split one."""
    times, levels = usage.levels
    is_paused = np.diff(usage.recorded_ns_until(times)) < np.diff(times) / 2
    is_idle = (levels < _BUSY_SHARE * usage.cpus) & ~is_paused
    edges = times[np.flatnonzero(np.diff(is_idle, prepend=False, append=False))]
    starts, ends = edges[0::2], edges[1::2]
    is_long = ends - starts >= _SHORTEST_NS
    starts, ends = starts[is_long], ends[is_long]
    if not len(starts):
        return []
    apart = starts[1:] - ends[:-1] >= _SHORTEST_NS
    starts, ends = starts[np.append(True, apart)], ends[np.append(apart, True)]
    busy_ns = usage.busy_ns_until(ends) - usage.busy_ns_until(starts)
    idle_ns = (ends - starts) * usage.cpus - busy_ns
    order = np.argsort(-idle_ns, kind="stable")[:most]
    return [Hole(int(starts[n]), int(ends[n]), float(idle_ns[n])) for n in order]


class Waits:
    """Finds where threads were waiting.

    That is a thread's stack as it left its CPU, if the event `waits` was sampled, or else the one
    that the agent read in that wait. With neither, it is the thread's last sample before the wait.
    """

    def __init__(self, usage: CpuTime) -> None:
        index = usage.card.index
        self._usage, self._index = usage, index
        exact = [n for n, event in enumerate(index.summary.events) if event.is_waits]
        self._has_event = bool(exact)
        self._reads = blocked_reads(index)
        self._rows = np.flatnonzero(index.columns["event"] == (exact or [0])[0])
        self._times = to_session_ns(usage.card, index.columns["time"][self._rows])
        tids = np.array([thread.tid for thread in index.summary.threads], np.uint32)
        self._tids = tids[index.columns["thread"][self._rows]]
        self._runs = usage.runs[np.argsort(usage.runs["start"], kind="stable")]

    def during(self, hole: Hole) -> list[Row]:
        """The threads that were off the CPUs at a typical moment, commonest place first."""
        times, levels = self._usage.levels
        first, last = np.searchsorted(times, [hole.start_ns, hole.end_ns])
        idle_ns = np.diff(times[first : last + 1]) * (self._usage.cpus - levels[first:last])
        usual = np.argmax(np.bincount(levels[first:last], idle_ns))
        typical = first + np.argmax(idle_ns * (levels[first:last] == usual))
        middle_ns = int(times[typical] + times[typical + 1] + 1) // 2
        runs = self._runs[: np.searchsorted(self._runs["start"], middle_ns)][::-1]
        latest = runs[np.unique(runs["tid"], return_index=True)[1]]
        before = int(np.searchsorted(self._times, middle_ns))
        tids, places = np.unique(self._tids[:before][::-1], return_index=True)
        row_of = dict(zip(tids.tolist(), self._rows[before - 1 - places].tolist(), strict=True))
        states = {native.BLOCKED: "blocked", native.PREEMPTED: "preempted"}
        read = {} if self._has_event else self._read_around(middle_ns, latest)
        found: Counter[tuple[str, tuple[str, ...], bool]] = Counter()
        for _, end_ns, tid, _, kind in latest.tolist():
            if end_ns <= middle_ns and kind in states:
                sampled = int(self._index.columns["node"][row_of[tid]]) if tid in row_of else 0
                stack = self._stack(read.get(tid, sampled))
                found[states[kind], stack, self._has_event or tid in read] += 1
        return [
            {"threads": count, "state": state, "stack": list(stack), "is_exact": is_exact}
            for (state, stack, is_exact), count in found.most_common()
        ]

    def _read_around(self, time_ns: int, latest: NDArray[np.void]) -> dict[int, int]:
        """Returns, by tid, the stacks that were read in the waits that hold this time.

        `latest` has each thread's last run before it, in order of tid.
        """
        later = self._runs[np.searchsorted(self._runs["start"], time_ns) :]
        following = later[np.unique(later["tid"], return_index=True)[1]]
        until = dict(following[["tid", "start"]].tolist())
        reads = self._reads[np.isin(self._reads["tid"], latest["tid"])]
        starts, ends = (to_session_ns(self._usage.card, reads[edge]) for edge in ("start", "end"))
        is_within = starts >= latest["end"][np.searchsorted(latest["tid"], reads["tid"])]
        return {
            tid: node
            for (tid, node), end_ns in zip(
                reads[["tid", "node"]][is_within].tolist(), ends[is_within].tolist(), strict=True
            )
            if end_ns <= until.get(tid, end_ns)
        }

    def _stack(self, node: int) -> tuple[str, ...]:
        """The program's innermost frames. Linux's are the same few for every wait."""
        names = self._usage.card.names
        stack: list[str] = []
        while node and len(stack) < _MOST_FRAMES:
            node, location = self._index.nodes[node].tolist()
            function = names.functions[names.function_of_location[location]]
            if function.module != CUT_STACK and not function.module.endswith(_IN_LINUX):
                stack.append(function.name)
        return tuple(stack)


def described(waiting: list[Row]) -> str:
    """Returns the rows of `Waits.during` as text."""
    parts = []
    for wait in waiting[:_MOST_PLACES]:
        part = f"{counted(wait['threads'], 'thread')} {wait['state']}"
        if wait["stack"]:
            part += f" {'in' if wait['is_exact'] else 'after'} {' < '.join(wait['stack'])}"
        parts.append(part)
    if len(waiting) > _MOST_PLACES:
        parts.append("others")
    return "; ".join(parts) or "no thread was waiting"

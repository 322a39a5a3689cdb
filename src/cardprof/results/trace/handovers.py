"""Finds the call for which a worker thread is working.

In a *handover*, a *caller* waits within one call while *workers*, which are other threads of its
process, do that call's work. PyTorch's backward() is such a call. What a worker does then belongs
under the caller's stack, and in the caller's tasks.
"""

from typing import NamedTuple

import numpy as np

from cardprof.results.decode.native import ROOT_NODE
from cardprof.results.trace.arrays import Array, translated
from cardprof.results.trace.context import Context
from cardprof.results.trace.records import HandoverType, Kind
from cardprof.results.trace.stacks import Stacks, Tree
from cardprof.results.trace.tables import Columns
from cardprof.symbols.model import Explanation, Module
from cardprof.symbols.model import Kind as ModuleKind

WORKER_FRAME = "[worker thread]"
SEVERAL_CALLERS = Explanation(
    "[one of several callers]",
    "ambiguous: several threads were waiting for the same worker thread, as when each calls "
    "backward()",
    "make those calls on one thread, or one after the other",
)
_SEVERAL = -1
_MOST_WORKERS = 256


class _Handover(NamedTuple):
    start_ns: int
    end_ns: int
    row: int  # Of its begin among the events, or _SEVERAL.


class Handovers:
    """One log's handovers. `events` are its rare ones."""

    def __init__(
        self, context: Context, events: Array, tids: Array, stacks: Stacks, tree: Tree
    ) -> None:
        self._context = context
        rows = np.flatnonzero(events["kind"] == Kind.HANDOVER)
        is_worker = events["type"][rows] == HandoverType.WORKER
        self._workers = np.unique(tids[rows[is_worker]])[:_MOST_WORKERS]
        found = _disjoint(_spans(context, events, tids, rows), tids) if is_worker.any() else []
        self._starts, self._ends, begins = np.array(found, np.int64).reshape(-1, 3).T
        self._is_known = begins != _SEVERAL
        self._callers = tids[begins[self._is_known]]
        self._nodes = np.zeros(len(found), np.uint32)
        if not self._is_known.all():
            self._nodes[:] = tree.marked(SEVERAL_CALLERS)
        known = events[begins[self._is_known]]
        ids = translated(np.where(known["has_stack"], known["name"], 0), context.log.first_alike)
        self._nodes[self._is_known] = stacks.nodes(ids, known["time"] + context.start_ns)
        if found:
            mark = tree.locate(Module(ModuleKind.MARK, WORKER_FRAME.encode()), 0)
            bounds = np.arange(len(found) + 1)
            self._nodes = tree.extend(self._nodes, np.full(len(found), mark), bounds)

    @property
    def workers(self) -> Array:
        """The threads that ever worked for another, as the tables number them."""
        return self._context.threads(self._workers if len(self._starts) else self._workers[:0])

    def roots(self, threads: Array, times: Array) -> Array:
        """Returns the node under which a stack belongs, for each of these threads and times."""
        if not len(self._starts):
            return np.full(len(threads), ROOT_NODE, np.uint32)
        places = np.searchsorted(self._starts, times, "right") - 1
        is_inside = np.isin(threads, self.workers) & (places >= 0) & (times < self._ends[places])
        return np.where(is_inside, self._nodes[places], ROOT_NODE)

    def table(self) -> Columns:
        """Returns the log's part of the table of handovers: a row for each with each worker."""
        count = len(self.workers)
        return {
            "thread": np.repeat(self.workers, len(self._callers)),
            "caller": np.tile(self._context.threads(self._callers), count),
            "node": np.tile(self._nodes[self._is_known], count),
            "start": np.tile(self._starts[self._is_known], count),
            "end": np.tile(self._ends[self._is_known], count),
        }


def _spans(context: Context, events: Array, tids: Array, rows: Array) -> list[_Handover]:
    """Returns the handovers in order of start.

    One that has no end, because it raised an exception, lasts until its thread begins another.
    """
    ends = rows[events["type"][rows] == HandoverType.END]
    keys = zip(
        tids[ends].tolist(), (events["value"][ends] - context.start_ns).tolist(), strict=True
    )
    end_of = dict(zip(keys, events["time"][ends].tolist(), strict=True))
    begins = rows[events["type"][rows] == HandoverType.BEGIN]
    spans: list[_Handover] = []
    next_begin: dict[int, int] = {}  # By thread.
    for row in begins[np.argsort(-events["time"][begins])].tolist():
        tid, start_ns = int(tids[row]), int(events["time"][row])
        end_ns = end_of.get((tid, start_ns), next_begin.get(tid, context.end_ns))
        spans.append(_Handover(start_ns, max(end_ns, start_ns), row))
        next_begin[tid] = start_ns
    return spans[::-1]


def _disjoint(spans: list[_Handover], tids: Array) -> list[_Handover]:
    """Merges handovers that overlap. Only if they are all one thread's is their caller known."""
    merged: list[_Handover] = []
    for span in spans:
        if not merged or span.start_ns >= (last := merged[-1]).end_ns:
            merged.append(span)
        else:
            is_nested = last.row != _SEVERAL and tids[last.row] == tids[span.row]
            end_ns = max(last.end_ns, span.end_ns)
            merged[-1] = _Handover(last.start_ns, end_ns, last.row if is_nested else _SEVERAL)
    return merged

"""Joins a GPU's commands to the calls that made them, and counts the calls that got none.

A GPU vendor's API numbers its calls. A command has only that number, and may arrive long after its
call, so the calls of all slices wait in a file.
"""

from typing import NamedTuple

import numpy as np

from cardprof.results.trace import records
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.context import Context
from cardprof.results.trace.records import COMMAND, CallType, Kind

_CALL = np.dtype(
    [("time", "<i8"), ("end", "<i8"), *((n, "<u4") for n in ("number", "tid", "stack", "type"))]
)


class _Stored(NamedTuple):
    """Where the calls of one slice are in the file, and their lowest and highest number."""

    offset: int
    size: int
    lowest: int
    highest: int


class NumberedCalls:
    def __init__(self, context: Context) -> None:
        self._context, self._path = context, context.log.prefix.with_suffix(".calls")
        self._stored: list[_Stored] = []
        self._early = np.empty(0, COMMAND)  # They came before their calls, and wait for one slice.
        self._open = np.empty(0, _CALL)  # They should make a command, and may lack one.
        self._is_answered = np.empty(0, bool)  # For each of those.
        self._last_arrived: dict[int, int] = {}  # By tid: the highest number of a command.

    def add(self, calls: Array, tids: Array, stacks: Array) -> None:
        """Takes a slice's calls, with the log's numbers for their stacks."""
        if not len(calls):
            return
        new, order = np.empty(len(calls), _CALL), np.argsort(calls["more"], kind="stable")
        columns = calls["time"], calls["value"], calls["more"], tids, stacks, calls["type"]
        for name, column in zip(_CALL.names or (), columns, strict=True):
            new[name] = column[order]
        with self._path.open("ab") as file:
            self._stored.append(_Stored(file.tell(), len(new), *new["number"][[0, -1]].tolist()))
            file.write(new.view(np.uint8).data)
        making = new[new["type"] != CallType.PLAIN]
        self._open = np.concatenate([self._open, making])
        self._is_answered = np.append(self._is_answered, np.zeros(len(making), bool))

    def join(self, new: Array, is_last: bool) -> tuple[Array, Array]:
        """Returns the commands that are due, and the log's numbers for their stacks.

        Each has the thread and the time of its call, or else its process and its own start.
        """
        log, waited = self._context.log, len(self._early)
        raw = np.concatenate([self._early.view(np.uint8), new.view(np.uint8)]).view(COMMAND)
        is_found, calls = self._find(np.ascontiguousarray(raw["correlation"]))
        own = np.where(raw["start"] > 0, raw["start"], raw["seen"])
        times = np.where(is_found, calls["time"] + self._context.start_ns, own)
        raw["enqueued"] = raw["queued"] = raw["submitted"] = times
        raw["tid"] = np.where(is_found, calls["tid"], log.first_tid or log.totals.pid)
        is_due = is_found | (np.arange(len(raw)) < waited) | is_last
        self._early, stacks = raw[~is_due], calls["stack"][is_due]
        raw = raw[is_due] if len(self._early) else raw
        self._note_answers(raw)
        return raw, stacks

    def finish(self, events: Array) -> None:
        """Tallies the calls whose commands the process took with it. `events` are the rare ones.

        Calls before the last complete collection are settled: a copy among them that has no command
        had no bytes. A graph or a batch has any number of commands, so those are counted apart.
        """
        self._path.unlink(missing_ok=True)
        context, types = self._context, self._open["type"]
        if context.log.totals.dropped:  # Nobody knows whether a call or its command is missing.
            return
        collected_ns = events["time"][events["kind"] == Kind.COLLECTED].max(initial=-1)
        is_unsettled = self._open["end"] - context.start_ns >= collected_ns
        is_single = (types == CallType.MAKES_COMMAND) | (
            (types == CallType.MAY_MAKE_COMMAND) & is_unsettled
        )
        context.log.tally["unfinished"] += int(is_single.sum())
        is_batch = (types == CallType.MAKES_COMMANDS) & is_unsettled
        context.log.tally["unfinished_graphs"] += int(is_batch.sum())

    def _find(self, numbers: Array) -> tuple[Array, Array]:
        """Returns which numbers have a call, and those calls. The other rows are zero."""
        found, rows = np.zeros(len(numbers), _CALL), np.arange(len(numbers))
        for stored in reversed(self._stored):
            wanted = numbers[rows]
            if ((wanted >= stored.lowest) & (wanted <= stored.highest)).any():
                calls = np.fromfile(self._path, _CALL, stored.size, offset=stored.offset)
                known = np.ascontiguousarray(calls["number"])
                places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
                is_here = known[places] == wanted
                found[rows[is_here]], rows = calls[places[is_here]], rows[~is_here]
        is_found = np.ones(len(numbers), bool)
        is_found[rows] = False
        return is_found, found

    def _note_answers(self, raw: Array) -> None:
        """Forgets the open calls that these commands complete."""
        is_command = ~records.is_of_memory(raw)
        tids, numbers = raw["tid"][is_command], raw["correlation"][is_command]
        for rows in groups(tids):
            tid = int(tids[rows[0]])
            self._last_arrived[tid] = max(self._last_arrived.get(tid, 0), int(numbers[rows].max()))
        self._is_answered |= np.isin(self._open["number"], numbers)
        # A thread's commands arrive in order, so only its last batch to arrive can be incomplete.
        is_last = np.isin(self._open["number"], list(self._last_arrived.values()))
        is_kept = ~self._is_answered | (is_last & (self._open["type"] == CallType.MAKES_COMMANDS))
        self._open, self._is_answered = self._open[is_kept], self._is_answered[is_kept]

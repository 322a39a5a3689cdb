"""Gives rows their nodes in the index's tree.

That waits until the recording has ended, because only then is it known what lay at each address at
each time. Until then, a row has only the number of its stack.
"""

from collections.abc import Callable, Mapping

import numpy as np

from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.context import Numberings
from cardprof.results.trace.handovers import Handovers
from cardprof.results.trace.stacks import Stacks


class Nodes:
    """`logs` has the stacks and the handovers of each stream.

    `of_stacks` has the node that each stack first had. Unlike the stack's number, it is the same in
    every process.
    """

    def __init__(
        self,
        logs: Mapping[int, tuple[Stacks, Handovers]],
        number: Numberings,
        thread_count: int,
        start_ns: int,
    ) -> None:
        self._logs, self._start_ns = logs, start_ns
        self._streams, self._ids = np.array(number.stack.values, np.int64).T
        self.of_stacks = np.zeros(len(self._ids), np.uint32)
        self._is_changing = np.zeros(len(self._ids), bool)
        self._is_worker = np.zeros(thread_count, bool)
        for numbers in groups(self._streams):
            if numbers[0]:
                stacks, handovers = logs[int(self._streams[numbers[0]])]
                self._is_worker[handovers.workers] = True
                self._is_changing[numbers] = stacks.is_changing(self._ids[numbers])
                self.of_stacks[numbers] = stacks.nodes(self._ids[numbers], np.zeros_like(numbers))

    def of(self, read: Callable[[str], Array], moment: str) -> Array:
        """Returns some rows' nodes. `read` gives a column, and `moment` names the call's time.

        Most rows need only their stack's number, and then no other column is read.
        """
        numbers = read("stack")
        nodes: Array = self.of_stacks.take(numbers)
        if not (self._is_changing.any() or self._is_worker.any()):
            return nodes
        threads, times = read("thread"), read(moment)
        is_special = self._is_changing.take(numbers) | self._is_worker.take(threads)
        special = np.flatnonzero(is_special & (numbers != 0))
        for places in groups(self._streams[numbers[special]]):
            rows = special[places]
            stacks, handovers = self._logs[int(self._streams[numbers[rows[0]]])]
            roots = handovers.roots(threads[rows], times[rows])
            nodes[rows] = stacks.nodes(
                self._ids[numbers[rows]], times[rows] + self._start_ns, roots
            )
        return nodes

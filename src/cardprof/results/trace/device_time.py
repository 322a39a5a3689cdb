"""The derived event device-time: each launch and transfer, under the stack that enqueued it.

Its rows are the trace's commands, so they are not stored again. The index has only the locations of
their innermost frames, which are the *leaves*.
"""

from collections.abc import Callable

import numpy as np

from cardprof.results.trace.arrays import Array, compact, taken, translated
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns, Trace
from cardprof.results.variants import namesakes
from cardprof.results.waits.branches import Branches
from cardprof.symbols.model import Kind, Module

EVENT = "device-time"


def work(commands: Columns) -> Columns:
    """Returns the launches and the transfers among all commands, or among their sums."""
    count = int(np.searchsorted(commands["purpose"], np.uint8(Purpose.SYNCHRONISE)))
    return taken(commands, slice(count))


def leaves(trace: Trace, locate: Callable[[Module, int], int]) -> dict[int, int]:
    """Returns the location of each leaf, by its key. There is none if no device worked."""
    keys, labels = _keys(trace, work(trace.sums("commands")))
    found = {}
    for key in np.unique(keys).tolist():
        rest, is_kernel = divmod(key, 2)
        name, variant = divmod(rest, len(labels))
        path = trace.lists.texts[name].encode(errors="surrogateescape")
        module = Module(Kind.COMMAND, path, is_kernel=bool(is_kernel), where=labels[variant])
        found[key] = locate(module, 0)
    return found


def nodes(trace: Trace, commands: Columns, branches: Branches) -> Array:
    """Returns the stacks of these launches and transfers, with their leaves."""
    locations = translated(_keys(trace, commands)[0], trace.lists.leaves.__getitem__)
    callers, of_caller = compact(commands["node"], int(commands["node"].max()) + 1)
    used, of_leaf = compact(locations, int(locations.max()) + 1)
    pairs, places = compact(of_caller * len(used) + of_leaf, len(callers) * len(used))
    return np.asarray(
        branches.extended(callers[pairs // len(used)], used[pairs % len(used)])[places]
    )


def _keys(trace: Trace, commands: Columns) -> tuple[Array, list[str]]:
    """Returns the key of each command's leaf, and the labels of the variants that keys hold."""
    variants, labels = namesakes(trace, commands)
    keys = 2 * (commands["name"].astype(np.int64) * len(labels) + variants)
    return keys + (commands["purpose"] == Purpose.KERNEL), labels

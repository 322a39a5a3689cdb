"""The derived event device-time: each launch and transfer, under the stack that enqueued it."""

from collections.abc import Callable

import numpy as np

from cardprof.results.index.derived import Stretches
from cardprof.results.index.rows import RowWriter
from cardprof.results.index.summary import DerivedEvent
from cardprof.results.trace.arrays import translated
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns, Lists
from cardprof.results.variants import namesakes
from cardprof.symbols.model import Kind, Module

EVENT = "device-time"


def rows(
    commands: Columns, lists: Lists, locate: Callable[[Module, int], int], tree: RowWriter
) -> tuple[DerivedEvent, Stretches] | None:
    """Returns the event and its rows, or None if no device worked."""
    count = int(np.searchsorted(commands["purpose"], np.uint8(Purpose.SYNCHRONISE)))
    if not count:
        return None
    work = {name: column[:count] for name, column in commands.items()}
    variants, labels = namesakes(work, lists)

    def leaf(key: int) -> int:
        rest, is_kernel = divmod(key, 2)
        name, variant = divmod(rest, len(labels))
        path = lists.texts[name].encode(errors="surrogateescape")
        module = Module(Kind.COMMAND, path, is_kernel=bool(is_kernel), where=labels[variant])
        return locate(module, 0)

    keys = 2 * (work["name"].astype(np.int64) * len(labels) + variants)
    keys += work["purpose"] == Purpose.KERNEL
    stretches = Stretches(
        starts=work["start"],
        weights=work["end"] - work["start"],
        nodes=tree.extend(work["node"], translated(keys, leaf)),
        threads=work["thread"],
        moments=work["enqueued"],
        commands=np.arange(count),
    )
    return DerivedEvent(EVENT, "command", lists.threads, is_exact=True), stretches

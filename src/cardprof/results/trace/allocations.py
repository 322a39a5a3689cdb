"""Pairs the allocations of device memory with their releases, and adds up the bytes in use."""

from collections.abc import Callable

import numpy as np

from cardprof.results.trace import gpu_log
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.context import Context
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import CounterType, Purpose
from cardprof.results.trace.tables import Columns

DOMAIN, TITLE = "device memory", "Bytes in use on "  # Of the counters. The device follows.
_MOST_BYTES = 1 << 50


def table(
    context: Context, raw: Array, nodes_of: Callable[[Array], Array], gpus: dict[int, int] | None
) -> Columns:
    """Returns a row for each allocation among these records, which lasts until its release.

    `nodes_of` gives the stacks of some rows of `raw`. `gpus` is as for the table of commands.
    """
    times = np.where(raw["start"] > 0, raw["start"], raw["enqueued"])
    is_sound = context.is_plausible(times) & (raw["size"][:, 0] < _MOST_BYTES)
    context.log.tally["damaged"] += int((~is_sound).sum())
    rows = np.flatnonzero(is_sound)
    rows = rows[np.lexsort((times[rows], raw["size"][rows, 1]))]
    keys, starts = raw["size"][rows, 1], times[rows] - context.start_ns
    # Whatever comes next under the same key has ended an allocation, even if it is another one.
    has_next = np.append(keys[1:] == keys[:-1], False)[: len(rows)]
    ends = np.where(has_next, np.roll(starts, -1), np.maximum(starts, context.end_ns))
    is_kept = (raw["purpose"][rows] == Purpose.ALLOCATE) & (ends >= 0)
    made = raw[rows[is_kept]]
    return {
        "name": context.texts(made["name"]),
        "thread": context.threads(made["tid"]),
        "start": np.maximum(starts[is_kept], 0),
        "end": ends[is_kept],
        "device": context.texts(made["device_name"], NO_NAME)
        if gpus is None
        else gpu_log.labelled(context, gpus, made["device"]),
        "bytes": made["size"][:, 0],
        "node": nodes_of(rows[is_kept]),
    }


def in_use(starts: Array, ends: Array, sizes: Array) -> tuple[Array, Array]:
    """Returns each time at which the bytes in use change, and how many there are from then on."""
    times, places = np.unique(np.concatenate([starts, ends]), return_inverse=True)
    changes = np.zeros(len(times), np.int64)
    np.add.at(changes, places, np.concatenate([sizes.astype(np.int64), -sizes.astype(np.int64)]))
    return times, np.cumsum(changes)


def counters(context: Context, allocations: Columns) -> list[Columns]:
    """Returns one process's bytes in use on each device, as parts of the table of counters."""
    parts, texts = [], list(context.number.text.numbers)
    for rows in groups(allocations["device"]):
        times, levels = in_use(*(allocations[name][rows] for name in ("start", "end", "bytes")))
        same = {
            "name": context.number.text(TITLE + texts[allocations["device"][rows[0]]]),
            "domain": context.number.text(DOMAIN),
            "thread": allocations["thread"][rows[0]],
            "type": CounterType.SIGNED,
        }
        steps = {"start": times[:-1], "end": times[1:], "bits": levels[:-1]}
        parts.append(steps | {name: np.full(len(times) - 1, same[name]) for name in same})
    return parts

"""Pairs the allocations of device memory with their releases, and adds up the bytes in use."""

import numpy as np

from cardprof.results.trace.arrays import Array, groups, taken
from cardprof.results.trace.context import Context
from cardprof.results.trace.gpu_log import Gpus
from cardprof.results.trace.log import NO_NAME
from cardprof.results.trace.records import CounterType, Purpose
from cardprof.results.trace.tables import Columns

DOMAIN, TITLE = "device memory", "Bytes in use on "  # Of the counters. The device follows.
_MOST_BYTES = 1 << 50


class Allocations:
    """Reads one log's allocations and releases, a slice at a time."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._waiting: list[Columns] = []  # The live allocations, and what is not due yet.
        self._steps: dict[int, tuple[int, int, int]] = {}  # By device: a time, bytes and a thread.

    def add(self, raw: Array, stacks: Array, gpus: Gpus | None) -> None:
        """Takes some records. `stacks` and `gpus` are as for the table of commands."""
        context = self._context
        times = np.where(raw["start"] > 0, raw["start"], raw["enqueued"])
        is_sound = context.is_plausible(times) & (raw["size"][:, 0] < _MOST_BYTES)
        context.log.tally["damaged"] += int((~is_sound).sum())
        raw, stacks, times = raw[is_sound], stacks[is_sound], times[is_sound]
        is_new = raw["purpose"] == Purpose.ALLOCATE
        made = raw[is_new]
        described = {
            "name": context.texts(made["name"]),
            "thread": context.threads(made["tid"]),
            "device": gpus.labels(made["device"])
            if gpus
            else context.texts(made["device_name"], NO_NAME),
            "stack": context.stacks(stacks[is_new]),
        }
        table = {name: np.zeros(len(raw), np.uint32) for name in described}
        for name, column in described.items():
            table[name][is_new] = column
        table |= {"bytes": raw["size"][:, 0].astype(np.int64), "key": raw["size"][:, 1].copy()}
        table |= {"start": times - context.start_ns, "is_new": is_new, "is_live": is_new & False}
        self._waiting.append(table)

    def take(self, until_ns: int, is_last: bool) -> tuple[list[Columns], list[Columns]]:
        """Returns the allocations that ended before that time, and the counters until then."""
        if not self._waiting:
            return [], []
        every = {n: np.concatenate([part[n] for part in self._waiting]) for n in self._waiting[0]}
        is_due = (every["start"] < until_ns) | every["is_live"] | is_last
        due = taken(every, is_due)
        due = taken(due, np.lexsort((due["start"], due["key"])))
        keys, starts = due["key"], due["start"]
        # Whatever comes next under the same key has ended an allocation, even if it is another one.
        has_next = np.append(keys[1:] == keys[:-1], False)[: len(keys)]
        last = np.maximum(starts, self._context.end_ns)
        due["end"] = np.where(has_next, np.roll(starts, -1), last)
        has_ended = has_next | is_last
        due["is_new"] &= ~has_ended | (due["end"] >= 0)
        is_allocation = due["is_new"] | due["is_live"]
        begun, ended = taken(due, due["is_new"]), taken(due, is_allocation & has_ended)
        live = taken({name: due[name] for name in every}, is_allocation & ~has_ended)
        live["is_new"][:], live["is_live"][:] = False, True
        self._waiting = [live, taken(every, ~is_due)]
        ended |= {edge: np.maximum(ended[edge], 0) for edge in ("start", "end")}
        return [ended], self._counters(begun, ended)

    def _counters(self, begun: Columns, ended: Columns) -> list[Columns]:
        """Returns the bytes in use on each device, as parts of the table of counters."""
        devices, threads = (np.append(begun[name], ended[name]) for name in ("device", "thread"))
        times = np.append(begun["start"], ended["end"])
        changes = np.append(begun["bytes"], -ended["bytes"])
        parts, number = [], self._context.number
        for rows in groups(devices):
            device = int(devices[rows[0]])
            first = max(int(times[rows].min()), 0), 0, int(threads[rows[0]])
            since_ns, before, thread = self._steps.get(device, first)
            steps, levels = _levels(
                np.append(since_ns, np.maximum(times[rows], since_ns)),
                np.append(before, changes[rows]),
            )
            self._steps[device] = int(steps[-1]), int(levels[-1]), thread
            same = {
                "name": number.text(TITLE + number.text.values[device]),
                "domain": number.text(DOMAIN),
                "thread": thread,
                "type": CounterType.SIGNED,
            }
            part = {"start": steps[:-1], "end": steps[1:], "bits": levels[:-1]}
            parts.append(part | {name: np.full(len(steps) - 1, same[name]) for name in same})
        return parts


def in_use(starts: Array, ends: Array, sizes: Array) -> tuple[Array, Array]:
    """Returns each time at which the bytes in use change, and how many there are from then on."""
    sizes = sizes.astype(np.int64)
    return _levels(np.append(starts, ends), np.append(sizes, -sizes))


def _levels(times: Array, changes: Array) -> tuple[Array, Array]:
    distinct, places = np.unique(times, return_inverse=True)
    sums = np.zeros(len(distinct), np.int64)
    np.add.at(sums, places, changes)
    return distinct, np.cumsum(sums)

"""Puts devices' commands on the card's timeline."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from cardprof.results.outliers import slow_commands
from cardprof.results.trace import gpu_log
from cardprof.results.trace.arrays import Array, groups, translated
from cardprof.results.trace.context import Context, numbered
from cardprof.results.trace.log import LOST_NAME, NO_NAME
from cardprof.results.trace.records import Purpose
from cardprof.results.trace.tables import Columns, Lists, Shape
from cardprof.symbols.naming.demangle import kernel_name

_MAX_DRIFT = 500e-6  # The fastest that NTP steers a clock.
_LONGEST_NS = 1 << 50
_DEVICE_TIMES = ("queued", "submitted", "start", "end")
_COARSEST_TICK_NS = 20_000_000
_YOUNGEST_CLOCK_NS = 1000  # Even a clock that starts with its context is older at the first end.
_MIX = np.uint64(0x9E3779B97F4A7C15)


def offsets_ns(enqueued: Array, queued: Array, end: Array, seen: Array) -> Array:
    """Returns, for each command of one device, what turns the device's times into the card's.

    The device stamped `queued` after the card's `enqueued`, so their difference is a lower bound.
    It binds other commands too, less what the clocks may have drifted in between. Each command
    takes its best bound, and so never starts before it was enqueued.
    """
    order = np.argsort(enqueued)
    bounds = (enqueued - queued)[order]
    slack = ((enqueued[order] - enqueued[order[0]]) * _MAX_DRIFT).astype(np.int64)
    earlier = np.maximum.accumulate(bounds + slack) - slack
    later = np.maximum.accumulate((bounds - slack)[::-1])[::-1] + slack
    best = np.maximum(earlier, later)
    # A bound that would end a command after it was seen to have ended is from across a clock step.
    offsets = np.empty_like(bounds)
    offsets[order] = np.where(best > (seen - end)[order], bounds, best)
    return offsets


def discard_placeholders(context: Context, raw: Array) -> list[str]:
    """Takes the times from the commands in `raw` whose device has no true ones, and names those."""
    names = []
    timed = np.flatnonzero((raw["status"] == 0) & (raw["start"] != 0))
    timed = timed[context.is_plausible(raw["enqueued"][timed])]
    timed = timed[context.is_plausible(raw["seen"][timed])]
    for places in groups(raw["device"][timed]):
        rows = timed[places]
        if _are_placeholders(*(raw[name][rows] for name in ("enqueued", "start", "end", "seen"))):
            raw["start"][rows] = 0
            names.append(context.log.text(int(raw["device_name"][rows[0]]), NO_NAME))
    return names


def _are_placeholders(enqueued: Array, start: Array, end: Array, seen: Array) -> bool:
    """Returns whether one device's times cannot have come from a clock.

    Some runtimes, such as rusticl in Mesa 22, give every event the same few small numbers.
    """
    # One command was enqueued this long after another had ended, so a clock must have moved as far.
    passed_ns = int(enqueued.max() - seen.min())
    has_stood_still = (
        passed_ns > _COARSEST_TICK_NS and int(end.max()) - int(start.min()) < passed_ns / 2
    )
    return bool(has_stood_still or end.max() < _YOUNGEST_CLOCK_NS)


def commands(
    context: Context,
    raw: Array,
    nodes: Array,
    stacks: Array,
    builds: Mapping[int, list[tuple[int, int]]],
    gpus: dict[int, int] | None = None,
) -> Columns:
    """Returns one log's part of the table of commands.

    `nodes` are the stacks of the commands in `raw`, and `stacks` the log's numbers for those.
    `builds` has each program's times and build numbers.
    Only the log of a GPU vendor's API has `gpus`, the labels of its devices.
    """
    tally = context.log.tally
    is_sound = context.is_plausible(raw["enqueued"]) & context.is_plausible(raw["seen"])
    is_sound &= np.isin(raw["purpose"], list(Purpose)) & (raw["dimensions"] <= 3)
    tally["damaged"] += int((~is_sound).sum())
    duration = raw["end"] - raw["start"]
    is_timed = (raw["status"] == 0) & (duration >= 0) & (duration < _LONGEST_NS)
    # Some runtimes leave a marker's times at 0, but a marker has no work to lose.
    is_timed &= raw["start"] != 0
    tally["untimed"] += int((is_sound & ~is_timed & (raw["purpose"] != Purpose.SYNCHRONISE)).sum())
    if not (is_sound & is_timed).all():
        raw, nodes, stacks = (each[is_sound & is_timed] for each in (raw, nodes, stacks))

    times = {name: raw[name].copy() for name in _DEVICE_TIMES}
    delay = times["start"] - times["queued"]
    is_known = (times["queued"] != 0) & (delay >= 0) & (delay < _LONGEST_NS)
    times["queued"] = np.where(is_known, times["queued"], times["start"])
    times["submitted"] = np.clip(times["submitted"], times["queued"], times["start"])
    device, queue = np.zeros((2, len(raw)), np.uint32)
    namesakes: Counter[str] = Counter()
    for rows in groups(raw["device"]):
        bounds = raw["enqueued"][rows], times["queued"][rows], times["end"][rows], raw["seen"][rows]
        offsets = offsets_ns(*bounds) - context.start_ns
        for column in times.values():
            column[rows] += offsets
        namesakes[name := context.log.text(int(raw["device_name"][rows[0]]), NO_NAME)] += 1
        device[rows] = context.number.text(numbered(name, namesakes[name]))
    if gpus is not None:
        device = gpu_log.labelled(context, gpus, raw["device"])
    for rows in groups(raw["queue"]):
        queue[rows] = context.number.queue((context.log.totals.stream, int(raw["queue"][rows[0]])))

    is_kernel = raw["purpose"] == Purpose.KERNEL
    enqueued = raw["enqueued"] - context.start_ns
    return times | {
        "enqueued": enqueued,
        "name": translated(raw["name"], lambda number: name_of(context, number)),
        "thread": context.threads(raw["tid"]),
        "purpose": raw["purpose"].copy(),
        "device": device,
        "queue": queue,
        "node": nodes,
        "stack": stacks,
        # A vendor's API keeps this where OpenCL keeps its program.
        "is_pageable": ~is_kernel & (raw["program"] == 1) & (gpus is not None),
        "bytes": np.where(is_kernel, 0, raw["size"][:, 0]),
        "shape": shapes(context, raw, is_kernel, gpus is not None),
        "build": _builds(raw["program"], enqueued, builds),
    }


def name_of(context: Context, number: int) -> int:
    content = context.log.content(number)
    return context.number.text(kernel_name(content) if content else LOST_NAME)


def shapes(context: Context, raw: Array, is_kernel: Array, has_resources: bool) -> Array:
    key = raw["dimensions"].astype(np.uint64)
    # A vendor's API keeps a kernel's registers and shared memory where OpenCL keeps its program.
    resources = raw["program"].astype(np.uint64) if has_resources else np.zeros_like(key)
    for sizes in (*raw["size"].T, *raw["local_size"].T, resources):
        key = (key ^ key >> np.uint64(29)) * _MIX + sizes
    numbers, kernels = np.zeros(len(raw), np.uint32), np.flatnonzero(is_kernel)
    for rows in groups(key[kernels]):
        first = raw[kernels[rows[0]]]
        whole, local = (first[n][: first["dimensions"]].tolist() for n in ("size", "local_size"))
        shared_bytes, registers = divmod(int(resources[kernels[rows[0]]]), 2**32)
        shape = Shape(tuple(whole), tuple(local) if any(local) else (), registers, shared_bytes)
        numbers[kernels[rows]] = context.number.shape(shape)
    return numbers


def _builds(programs: Array, times: Array, builds: Mapping[int, list[tuple[int, int]]]) -> Array:
    numbers = np.full(len(programs), -1, np.int32)
    for rows in groups(programs):
        if history := builds.get(int(programs[rows[0]])):
            built, choices = np.array([(-1, -1), *history]).T
            numbers[rows] = choices[np.searchsorted(built, times[rows], "right") - 1]
    return numbers


def completed(
    table: Columns, lists: Lists, paused: list[tuple[int, int]]
) -> tuple[Columns, Columns]:
    """Sorts the card's commands, and adds what depends on all of them.

    It returns them all, with the column `kept_as`, and then those that were enqueued in no pause.
    """
    order = np.lexsort((table["end"] - table["start"], table["name"], table["purpose"]))
    every = {name: table.pop(name)[order] for name in list(table)}
    parts = np.searchsorted(np.array(paused, np.int64).ravel(), every["enqueued"], "right")
    is_kept = parts % 2 == 0
    table = dict(every) if is_kept.all() else {n: column[is_kept] for n, column in every.items()}
    every["kept_as"], parts = np.where(is_kept, np.cumsum(is_kept) - 1, -1), parts[is_kept]
    starts, ends = table["start"], table["end"]
    for rows in groups(table["device"]):
        rows = rows[np.argsort(starts[rows], kind="stable")]
        busy_until = np.maximum.accumulate(np.concatenate([starts[rows[:1]], ends[rows[:-1]]]))
        table["exclusive"][rows] = np.maximum(ends[rows] - np.maximum(starts[rows], busy_until), 0)
        table["follows_pause"][rows[1:]] = np.diff(np.maximum.accumulate(parts[rows])) > 0
    table["is_slow"] = slow_commands(table, lists)
    return every, table

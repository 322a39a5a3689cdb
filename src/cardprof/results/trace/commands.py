"""Puts devices' commands on the card's timeline."""

from collections import Counter

import numpy as np

from cardprof.results.trace.arrays import Array, groups, taken, translated
from cardprof.results.trace.builds import Builds
from cardprof.results.trace.context import Context, numbered
from cardprof.results.trace.gpu_log import Gpus
from cardprof.results.trace.log import LOST_NAME, NO_NAME
from cardprof.results.trace.records import COMMAND, Purpose
from cardprof.results.trace.tables import Columns, Shape
from cardprof.symbols.naming.demangle import kernel_name

_MAX_DRIFT = 500e-6  # The fastest that NTP steers a clock.
_LONGEST_NS = 1 << 50
_COARSEST_TICK_NS = 20_000_000
_YOUNGEST_CLOCK_NS = 1000  # Even a clock that starts with its context is older at the first end.
_MIX = np.uint64(0x9E3779B97F4A7C15)


def offsets_ns(enqueued: Array, queued: Array, end: Array, seen: Array) -> Array:
    """Returns, for each command of one device, what turns the device's times into the card's.

    The device stamped `queued` after the card's `enqueued`, so their difference is a lower bound.
    It binds other commands too, less what the clocks may have drifted in between. Each command
    takes its best bound, and so never starts before it was enqueued.
    """
    order = np.argsort(enqueued, kind="stable")  # This kind is quick if they are in order already.
    bounds = (enqueued - queued)[order]
    slack = ((enqueued[order] - enqueued[order[0]]) * _MAX_DRIFT).astype(np.int64)
    earlier = np.maximum.accumulate(bounds + slack) - slack
    later = np.maximum.accumulate((bounds - slack)[::-1])[::-1] + slack
    best = np.maximum(earlier, later)
    # A bound that would end a command after it was seen to have ended is from across a clock step.
    offsets = np.empty_like(bounds)
    offsets[order] = np.where(best > (seen - end)[order], bounds, best)
    return offsets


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


class Commands:
    """Reads one log's commands, a slice at a time."""

    def __init__(self, context: Context, builds: Builds) -> None:
        self.timeless: dict[int, str] = {}  # The names of the devices that have no true times.
        self._context, self._builds = context, builds
        self._labels: dict[int, int] = {}  # By the log's numbers for devices.
        self._namesakes: Counter[str] = Counter()

    def table(self, raw: Array, stacks: Array, gpus: Gpus | None) -> Columns:
        """Returns the rows of these records. `stacks` has the log's number for the stack of each.

        Only the log of a GPU vendor's API has `gpus`.
        """
        context = self._context
        columns = {name: np.ascontiguousarray(raw[name]) for name in COMMAND.names or ()}
        columns["stack"] = stacks
        if not (is_kept := self._are_usable(columns, gpus is None)).all():
            columns = taken(columns, is_kept)
        is_kernel = columns["purpose"] == Purpose.KERNEL
        enqueued = columns["enqueued"] - context.start_ns
        table = _on_the_cards_clock(columns, context.start_ns) | {
            "enqueued": enqueued,
            "name": translated(columns["name"], lambda number: name_of(context, number)),
            "thread": context.threads(columns["tid"]),
            "purpose": columns["purpose"],
            "queue": translated(
                columns["queue"], lambda number: context.number.queue((context.stream, number))
            ),
            "stack": context.stacks(columns["stack"]),
            "bytes": np.where(is_kernel, 0, columns["size"][:, 0]),
            "shape": shapes(context, columns, is_kernel, gpus is not None),
        }
        if gpus is None:
            builds = self._builds.numbers(columns["program"], enqueued)
            return table | {"device": self._devices(columns), "build": builds}
        return table | {
            "device": gpus.labels(columns["device"]),
            "build": np.full(len(enqueued), -1),
            # A vendor's API keeps this where OpenCL keeps its program.
            "is_pageable": ~is_kernel & (columns["program"] == 1),
        }

    def _are_usable(self, raw: Columns, may_be_timeless: bool) -> Array:
        """Returns which records are sound and have times, and tallies the others."""
        context, purposes = self._context, raw["purpose"]
        is_sound = context.is_plausible(raw["enqueued"]) & context.is_plausible(raw["seen"])
        # Some runtimes leave a marker's times at 0, but a marker has no work to lose.
        is_timed = (raw["status"] == 0) & (raw["start"] != 0)
        if may_be_timeless:
            self._find_timeless(raw, np.flatnonzero(is_sound & is_timed))
            is_timed &= ~np.isin(raw["device"], list(self.timeless))
        is_sound &= (purposes >= min(Purpose)) & (purposes <= Purpose.SYNCHRONISE)
        is_sound &= raw["dimensions"] <= 3
        duration = raw["end"] - raw["start"]
        is_timed &= (duration >= 0) & (duration < _LONGEST_NS)
        tally = context.log.tally
        tally["damaged"] += int((~is_sound).sum())
        tally["untimed"] += int((is_sound & ~is_timed & (purposes != Purpose.SYNCHRONISE)).sum())
        return np.asarray(is_sound & is_timed)

    def _find_timeless(self, raw: Columns, timed: Array) -> None:
        for places in groups(raw["device"][timed]):
            rows = timed[places]
            if _are_placeholders(*(raw[n][rows] for n in ("enqueued", "start", "end", "seen"))):
                name = self._context.log.text(int(raw["device_name"][rows[0]]), NO_NAME)
                self.timeless[int(raw["device"][rows[0]])] = name

    def _devices(self, raw: Columns) -> Array:
        """Returns the labels of OpenCL's devices, which tell apart those that share a name."""

        def label(device: int) -> int:
            if device not in self._labels:
                first = np.argmax(raw["device"] == device)
                name = self._context.log.text(int(raw["device_name"][first]), NO_NAME)
                self._namesakes[name] += 1
                text = numbered(name, self._namesakes[name])
                self._labels[device] = self._context.number.text(text)
            return self._labels[device]

        return translated(raw["device"], label)


def _on_the_cards_clock(raw: Columns, start_ns: int) -> Columns:
    """Returns the commands' four times of the device, as they count from the card's start."""
    delay = raw["start"] - raw["queued"]
    is_known = (raw["queued"] != 0) & (delay >= 0) & (delay < _LONGEST_NS)
    queued = np.where(is_known, raw["queued"], raw["start"])
    offsets = np.zeros_like(queued)
    for rows in groups(raw["device"]):
        bounds = raw["enqueued"][rows], queued[rows], raw["end"][rows], raw["seen"][rows]
        offsets[rows] = offsets_ns(*bounds) - start_ns
    return {
        "queued": queued + offsets,
        "submitted": np.clip(raw["submitted"], queued, raw["start"]) + offsets,
        "start": raw["start"] + offsets,
        "end": raw["end"] + offsets,
    }


def name_of(context: Context, number: int) -> int:
    content = context.log.content(number)
    return context.number.text(kernel_name(content) if content else LOST_NAME)


def shapes(context: Context, raw: Columns | Array, is_kernel: Array, has_resources: bool) -> Array:
    """Returns the number of each launch's shape, and 0 for any other command."""
    key = raw["dimensions"].astype(np.uint64)
    # A vendor's API keeps a kernel's registers and shared memory where OpenCL keeps its program.
    resources = raw["program"].astype(np.uint64) if has_resources else np.zeros_like(key)
    for sizes in (*raw["size"].T, *raw["local_size"].T, resources):
        key = (key ^ key >> np.uint64(29)) * _MIX + sizes
    numbers, kernels = np.zeros(len(key), np.uint32), np.flatnonzero(is_kernel)
    for rows in groups(key[kernels]):
        first = kernels[rows[0]]
        dimensions = raw["dimensions"][first]
        whole, local = (raw[name][first, :dimensions].tolist() for name in ("size", "local_size"))
        shared_bytes, registers = divmod(int(resources[first]), 2**32)
        shape = Shape(tuple(whole), tuple(local) if any(local) else (), registers, shared_bytes)
        numbers[kernels[rows]] = context.number.shape(shape)
    return numbers

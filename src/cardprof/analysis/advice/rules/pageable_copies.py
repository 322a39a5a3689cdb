"""A GPU copies from or to host memory that is not pinned, which the driver must stage."""

from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, places
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.common.text import counted
from cardprof.results.trace.arrays import Array
from cardprof.results.trace.records import Purpose

JUDGES_HOST = True

_LEAST_BYTES = 256 * 1024  # A smaller copy's time is mostly a fixed cost, which pinning leaves.
_FEWEST_COPIES = 8  # From one line. Pinning memory costs more than copying it once.
_MOST_IDLE_SHARE = 0.5  # The device's idle time around a usual copy, as a share of the copy's.


def find(profile: Profile) -> Iterator[Finding]:
    if not (profile.has_trace() and profile.card.index.trace.lists.gpus):
        return
    profile.heed_only(*commands.ENQUEUER_KEYS)
    traced = commands.selected(profile)
    rows = np.flatnonzero(traced["is_pageable"] & (traced["bytes"] >= _LEAST_BYTES))
    # Loading a model's weights also copies many times from one line, but before any work.
    is_launch = traced["purpose"] == Purpose.KERNEL
    launches = np.sort(traced["enqueued"][is_launch])
    rounds = np.searchsorted(launches, traced["enqueued"][rows])
    stacks = np.unique(np.stack([traced["node"][rows], rounds]), axis=1)[0]
    nodes, counts = np.unique(stacks, return_counts=True)
    rows = rows[np.isin(traced["node"][rows], nodes[counts >= _FEWEST_COPIES])]
    copying_ns = profile.spanned(traced, rows).total_ns
    if not commands.matters_to_devices(profile, traced, rows, copying_ns):
        return
    # Where the host takes longer to make each buffer's data than to copy it, as a data loader's
    # workers do, pinning only moves the copy to the host. PyTorch's pin_memory=True was slower.
    if _idle_share(profile, traced, rows) > _MOST_IDLE_SHARE:
        return
    size, lengths = int(traced["bytes"][rows].sum()), (traced["end"] - traced["start"])[rows]
    frame, _ = places.chief_frame(profile, traced["node"][rows], lengths)
    share = copying_ns / profile.elapsed_ns
    yield Finding(
        places.function_of(frame),
        share,
        f"{counted(len(rows), 'transfer')} of {size / 1e6:,.0f} MB in all used pageable host "
        f"memory, at {size / max(lengths.sum(), 1):,.1f} GB/s. They took {duration(copying_ns)}, "
        f"{percent(share)} of the elapsed time.",
        "Pin the host's buffers once and reuse them: cudaMallocHost, cupyx.empty_pinned, or "
        "torch.empty(pin_memory=True). Pinning a new buffer for each copy does not help.",
        places.place_of(frame),
    )


def _idle_share(profile: Profile, traced: Traced, rows: Array) -> float:
    """Returns the idle time for each unit of copying, in the median pause between kernels that has
    any of these copies. Idle time elsewhere in a step has other causes, and so has a warm-up's.
    """
    busy, copying = profile.spanned(traced), profile.spanned(traced, rows)
    computing = profile.spanned(traced, np.flatnonzero(traced["purpose"] == Purpose.KERNEL))
    pauses = Periods.between(busy.starts[0], busy.ends[-1]) - computing
    copied = copying.time_within(pauses.starts, pauses.ends)
    idle = (pauses - busy).time_within(pauses.starts, pauses.ends)
    # Copies that kernels hide altogether cost the device nothing.
    return float(np.median(idle[copied > 0] / copied[copied > 0])) if copied.any() else np.inf

"""Moving data between the host and a device takes longer than computing on it."""

from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, places
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.trace.arrays import groups
from cardprof.results.trace.records import Purpose

# Fills and copies within a device are its own work.
JUDGES_HOST = True

_COPIES = (Purpose.HOST_TO_DEVICE, Purpose.DEVICE_TO_HOST, Purpose.SHARED_MEMORY)
_TRANSFERS = (*_COPIES, Purpose.MAP, Purpose.UNMAP, Purpose.MIGRATE)
_SMALL_BYTES = 64 * 1024  # At 10 GB/s, less than this moves faster than a command starts.


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only(*commands.ENQUEUER_KEYS)
    traced = commands.selected(profile)
    purposes = traced["purpose"]
    for rows in groups(traced["device"]):
        launches = rows[purposes[rows] == Purpose.KERNEL]
        transfers = rows[np.isin(purposes[rows], _TRANSFERS)]
        computing = profile.spanned(traced, launches)
        moving_ns = (profile.spanned(traced, transfers) - computing).total_ns
        if not len(launches) or moving_ns <= computing.total_ns or not profile.matters(moving_ns):
            continue
        size, share = int(traced["bytes"][transfers].sum()), moving_ns / profile.elapsed_ns
        if size < _SMALL_BYTES * len(transfers):
            advice = "Each transfer has a fixed cost: pack the small ones into a few large ones."
        else:
            advice = (
                "Keep data on the device between launches, and copy only what has changed. Where "
                "the device shares the host's memory, map buffers instead of copying them; "
                "elsewhere, copy from pinned memory on a second queue while kernels run."
            )
        lengths = (traced["end"] - traced["start"])[transfers]
        frame = places.heaviest_frame(profile, traced["node"][transfers], lengths)
        yield Finding(
            commands.commonest_name(traced, transfers),
            share,
            f"{counted(len(transfers), 'transfer')} of {size / 1e6:,.1f} MB in all took "
            f"{duration(moving_ns)} in which no kernel ran, {percent(share)} of the elapsed time. "
            f"Kernels ran for {duration(computing.total_ns)}.",
            advice,
            places.place_of(frame),
        )

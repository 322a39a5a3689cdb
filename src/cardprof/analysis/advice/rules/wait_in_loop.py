"""In every step the host waits for the device, which then has to wait for the host.

Without the wait, the two would work at the same time. A step can gain the lesser of the time that
the host waited and the time that the device was idle afterwards.
"""

from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, cores, places
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.idle_time import Doing, IdleTime, in_session_time
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import LEAST_NS, LEAST_SHARE, Profile
from cardprof.analysis.select.user_frames import user_frames
from cardprof.analysis.table import percent
from cardprof.analysis.trace import trace_cells
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.records import Purpose
from cardprof.results.waits.intervals import Intervals

JUDGES_HOST = True

_FEWEST_STEPS = 8
_SHORTEST_WAIT_NS = 100_000  # Waits for shorter kernels are `device-idle`'s business.


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only(*commands.ENQUEUER_KEYS)
    traced, calls = commands.selected(profile), profile.traced(trace_cells.CALLS)
    launches = traced.part(np.flatnonzero(traced["purpose"] == Purpose.KERNEL))
    computing = profile.spanned(launches)
    rows, waits = _waits(profile, calls, launches, computing)
    if len(rows) < _FEWEST_STEPS:
        return
    waited = computing.time_within(*waits)
    # What follows the last wait is no step.
    afterwards = waits.ends, np.maximum(np.append(waits.starts[1:], 0), waits.ends)
    idle = profile.spanned(commands.selected_gaps(profile)) - profile.shared(commands.building)
    if np.minimum(waited, idle.time_within(*afterwards)).sum() < LEAST_NS:
        return
    idled = (idle & _hosts_doing(profile)).time_within(*afterwards)
    gains = np.minimum(waited, idled)
    numbers, frames = user_frames(profile.card, calls["node"][rows], not profile.is_quick)
    for alike in groups(numbers):
        gain_ns, span_ns = int(gains[alike].sum()), int(np.ptp(waits.starts[alike]))
        # A few long steps, such as those of warming up, must not make a finding alone.
        usual_ns = np.median(gains[alike]) * len(alike)
        least_ns = max(LEAST_NS, LEAST_SHARE * span_ns)
        if len(alike) < _FEWEST_STEPS or min(gain_ns, usual_ns) < least_ns:
            continue
        frame, share = frames[numbers[alike[0]]], gain_ns / profile.elapsed_ns
        call = commands.commonest_name(calls, rows[alike])
        yield Finding(
            places.function_of(frame),
            share,
            f"The host waited for kernels here {len(alike):,} times, in {call}, for "
            f"{duration(waited[alike].sum())} in all. After those waits the device was idle for "
            f"{duration(idled[alike].sum())} while the host did its part. The two could overlap "
            f"for {duration(gain_ns)}, {percent(share)} of the elapsed time.",
            "Wait once after many steps, or only after the next step is enqueued. Keep running "
            "totals on the device: under PyTorch, .item(), .cpu() and printing a tensor all wait.",
            places.place_of(frame),
        )


def _waits(
    profile: Profile, calls: Traced, launches: Traced, computing: Periods
) -> tuple[Array, Intervals]:
    """Returns the calls that lasted until all earlier launches had ended, in order of time."""
    rows = np.flatnonzero(calls["end"] - calls["start"] >= _SHORTEST_WAIT_NS)
    rows = rows[(calls["node"][rows] > 0) & ~np.isin(calls["node"][rows], launches["node"])]
    rows = rows[np.argsort(calls["start"][rows], kind="stable")]
    order = np.argsort(launches["enqueued"])
    done = np.append(0, np.maximum.accumulate(launches["end"][order]))
    earlier = np.searchsorted(launches["enqueued"][order], calls["start"][rows])
    rows = rows[done[earlier] <= calls["end"][rows] + _SHORTEST_WAIT_NS]  # Two clocks meet here.
    times = in_session_time(profile, calls["start"][rows], calls["end"][rows])
    kept = np.flatnonzero(computing.time_within(*times) >= _SHORTEST_WAIT_NS)
    return rows[kept], times.take(kept)


def _hosts_doing(profile: Profile) -> Periods:
    """Returns the idle time in which the host did something that it could have done earlier."""
    idle = profile.shared(IdleTime.of).without(Doing.READY, Doing.IN_CALL, Doing.UNKNOWN)
    if cores.is_crowded(profile.card.index.summary) or not profile.card.index.trace.lists.gpus:
        idle = idle.without(Doing.LATENCY)
    return Periods.of(*idle.times)

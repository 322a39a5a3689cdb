"""What rules need to know of the traced commands."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.trace import devices, kernels
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.tables import Shape
from cardprof.symbols.model import DYNAMIC

ENQUEUER_KEYS = ("process", "thread", "task", "frame")


def selected(profile: Profile) -> Traced:
    return profile.traced(lambda card: card.index.trace.table("commands"))


def building(profile: Profile) -> Periods:
    """Returns the time in which any OpenCL build was under way."""
    return profile.spanned(profile.traced(devices.build_rows, is_whole=True))


def commonest_name(traced: Traced, rows: Array) -> str:
    """Returns the name that takes the most time among these rows."""
    times = np.bincount(traced["name"][rows], (traced["end"] - traced["start"])[rows])
    return traced.lists.texts[int(times.argmax())]


@dataclass
class Launches:
    """The launches of one kernel with one shape."""

    name: str
    shape: Shape
    count: int
    total_ns: int
    typical_ns: float  # The median, which a few preempted launches do not move.
    running: Periods
    pending: Periods  # From being enqueued.

    @property
    def items(self) -> int:
        return math.prod(self.shape.global_size)

    @property
    def groups(self) -> int:
        """The number of work-groups. It is an upper bound if the runtime chose their size."""
        sizes = zip(self.shape.global_size, self.shape.local_size or (1, 1, 1), strict=False)
        return math.prod(-(-whole // max(local, 1)) for whole, local in sizes)

    def leave_idle(self, cpus: int) -> bool:
        """Whether the groups, in as many rounds as they need, fill under 60% of the cores."""
        return bool(self.groups) and self.groups < 0.6 * cpus * math.ceil(self.groups / cpus)


def on_cpus(profile: Profile) -> list[Launches]:
    """The selected launches of devices that are this card's CPUs, as their samples show."""
    return list(_on_cpus(profile)) if profile.card.index.summary.has_trace else []


def _on_cpus(profile: Profile) -> Iterator[Launches]:
    traced = profile.traced(kernels.launches)
    sampled = {f.name for f in profile.card.names.functions if f.is_kernel and f.module == DYNAMIC}
    names, device, shapes = traced["name"], traced["device"], traced["shape"]
    is_sampled = np.array([text in sampled for text in traced.lists.texts], bool)[names]
    is_sampled &= ~np.array([text in traced.lists.gpus for text in traced.lists.texts], bool)[
        device
    ]
    cpu_rows = np.flatnonzero(np.isin(device, device[is_sampled]))
    starts, ends, enqueued = (traced[name][cpu_rows] for name in ("start", "end", "enqueued"))
    alike = list(groups(names[cpu_rows].astype(np.int64) << 32 | shapes[cpu_rows]))
    profile.afford(1000 * len(alike))
    for rows in alike:
        first = cpu_rows[rows[0]]
        yield Launches(
            traced.lists.texts[names[first]],
            traced.lists.shapes[shapes[first]],
            len(rows),
            int((ends[rows] - starts[rows]).sum()),
            float(np.median(ends[rows] - starts[rows])),
            profile.periods(starts[rows], ends[rows]) & profile.window,
            profile.periods(enqueued[rows], ends[rows]) & profile.window,
        )

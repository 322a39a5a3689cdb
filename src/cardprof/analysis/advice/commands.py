"""What rules need to know of the traced commands."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from cardprof.analysis.advice import places
from cardprof.analysis.advice.finding import Place
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import LEAST_NS, LEAST_SHARE, Profile
from cardprof.analysis.select import span_labels
from cardprof.analysis.select.thread_keys import THREAD_KEYS
from cardprof.analysis.trace import devices, trace_cells
from cardprof.analysis.trace.trace_rows import Traced
from cardprof.results.trace.arrays import Array, groups
from cardprof.results.trace.tables import Build, Shape
from cardprof.symbols.model import DYNAMIC

ENQUEUER_KEYS = (*THREAD_KEYS, "task", "frame")


def selected(profile: Profile) -> Traced:
    return profile.traced(lambda card: card.index.trace.table("commands"))


def selected_gaps(profile: Profile) -> Traced:
    """Returns the selected pieces of the devices' idle time, as `kernels --devices` counts them."""
    cutting_keys = profile.selection.patterns.keys() & {"task", "frame"}
    return profile.traced(lambda card: devices.gap_rows(card, cutting_keys))


def building(profile: Profile) -> Periods:
    """Returns the time in which any OpenCL build was under way."""
    return profile.spanned(profile.traced(devices.build_rows, is_whole=True))


def commonest_name(traced: Traced, rows: Array) -> str:
    """Returns the name that takes the most time among these rows."""
    times = np.bincount(traced["name"][rows], (traced["end"] - traced["start"])[rows])
    return traced.lists.texts[int(times.argmax())]


def matters_to_devices(profile: Profile, traced: Traced, rows: Array, ns: int) -> bool:
    """Returns whether so much is worth a finding, of the time from the first row to the last.

    A framework may take longer to start than a short recording of it then works.
    """
    if not len(rows):
        return False
    first, last = traced["start"][rows].min(keepdims=True), traced["end"][rows].max(keepdims=True)
    return ns >= max(
        LEAST_NS, LEAST_SHARE * (profile.periods(first, last) & profile.window).total_ns
    )


@dataclass
class Launches:
    """The launches of one variant of a kernel with one shape."""

    name: str
    variant: str | None  # None if the name has only one.
    build: Build | None
    shape: Shape
    count: int
    total_ns: int
    typical_ns: float  # The median, which a few preempted launches do not move.
    running: Periods
    pending: Periods  # From being enqueued.
    nodes: Array  # Each one's stack.

    def place(self, profile: Profile) -> Place:
        """Returns the user's line that launched most of them."""
        return places.place_of(places.heaviest_frame(profile, self.nodes, np.ones(self.count)))

    @property
    def preferred_multiple(self) -> int | None:
        """What the runtime would like the local size to be a multiple of, if that was recorded."""
        return self.build.preferred_multiples.get(self.name) if self.build else None

    @property
    def items(self) -> int:
        return math.prod(self.shape.global_size)

    @property
    def groups(self) -> int:
        """The number of work-groups. It is an upper bound if the runtime chose their size."""
        sizes = zip(self.shape.global_size, self.shape.local_size or (1, 1, 1), strict=False)
        return math.prod(-(-whole // max(local, 1)) for whole, local in sizes)

    def leave_idle(self, cpus: int) -> bool:
        return bool(self.groups) and not fill(self.groups, cpus)


def fill(work_groups: int, cpus: int) -> bool:
    """Returns whether the groups, in as many rounds as they need, fill 60% of the cores."""
    return work_groups >= 0.6 * cpus * math.ceil(work_groups / cpus)


def by_kernel(launches: Iterable[Launches]) -> list[list[Launches]]:
    """Returns the launches in a list for each variant of each kernel."""
    found = defaultdict(list)
    for alike in launches:
        found[alike.name, alike.variant].append(alike)
    return list(found.values())


def on_cpus(profile: Profile) -> list[Launches]:
    """The selected launches of devices that are this card's CPUs, as their samples show."""
    return list(_on_cpus(profile)) if profile.card.index.summary.has_trace else []


def _on_cpus(profile: Profile) -> Iterator[Launches]:
    traced = profile.traced(trace_cells.LAUNCHES)
    sampled = {f.name for f in profile.card.names.functions if f.is_kernel and f.module == DYNAMIC}
    names, device, shapes = traced["name"], traced["device"], traced["shape"]
    is_sampled = np.array([text in sampled for text in traced.lists.texts], bool)[names]
    is_sampled &= ~np.array([text in traced.lists.gpus for text in traced.lists.texts], bool)[
        device
    ]
    cpu_rows = np.flatnonzero(np.isin(device, device[is_sampled]))
    starts, ends, enqueued = (traced[name][cpu_rows] for name in ("start", "end", "enqueued"))
    labels, values = span_labels.as_kernels(profile.card, traced.table)
    labels, builds, nodes = labels[traced.rows], traced["build"], traced["node"]
    alike = list(groups(labels[cpu_rows] << 32 | shapes[cpu_rows]))
    profile.afford(1000 * len(alike))
    for rows in alike:
        first = cpu_rows[rows[0]]
        yield Launches(
            traced.lists.texts[names[first]],
            values[labels[first]][1],
            traced.lists.builds[builds[first]] if builds[first] >= 0 else None,
            traced.lists.shapes[shapes[first]],
            len(rows),
            int((ends[rows] - starts[rows]).sum()),
            float(np.median(ends[rows] - starts[rows])),
            profile.periods(starts[rows], ends[rows]) & profile.window,
            profile.periods(enqueued[rows], ends[rows]) & profile.window,
            nodes[cpu_rows[rows]],
        )

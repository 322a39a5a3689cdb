"""A CPU runtime gives each work-group to one thread, and a launch has too few for the cores."""

from collections.abc import Iterator

from cardprof.analysis.advice import commands, cores
from cardprof.analysis.advice.commands import Launches
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.analysis.trace import trace_cells, trace_keys
from cardprof.common.text import counted

_SHORTEST_NS = 100_000  # A shorter launch ends before further threads have woken.
_GROUPS_A_CORE = 4  # So that the last ones to finish leave little idle.
_LARGEST_GROUP = 4096


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only("kernel", *commands.ENQUEUER_KEYS)
    cpus = cores.usable(profile.card.index.summary)
    narrow = commands.by_kernel(
        alike
        for alike in profile.shared(commands.on_cpus)
        if alike.leave_idle(cpus) and alike.typical_ns >= _SHORTEST_NS
    )
    if not narrow:
        return
    # Launches from several queues may fill the cores together.
    every = profile.traced(trace_cells.LAUNCHES, is_whole=True)
    together = Periods.covered(every.session_ns(every["start"]), every.session_ns(every["end"]), 2)
    for launches in narrow:
        alone_ns = (Periods.union(alike.running for alike in launches) - together).total_ns
        if not profile.matters(alone_ns):
            continue
        worst, share = (
            max(launches, key=lambda alike: alike.total_ns),
            alone_ns / profile.elapsed_ns,
        )
        at_most = "" if worst.shape.local_size else "at most "
        yield Finding(
            worst.name,
            share,
            f"Its sizes, {trace_keys.spelt(worst.shape)}, make "
            f"{at_most}{counted(worst.groups, 'work-group')} for "
            f"{cpus:,} cores, and a core runs a whole group. Such launches took "
            f"{duration(alone_ns)}, {percent(share)} of the elapsed time.",
            _advice(worst, cpus),
            worst.place(profile),
            worst.variant,
        )


def _advice(launches: Launches, cpus: int) -> str:
    """A group that is no multiple of the preferred size loses more in vectors than cores gain."""
    wanted, multiple = _GROUPS_A_CORE * cpus, launches.preferred_multiple
    if not multiple:
        return (
            f"Make at least {wanted:,} work-groups, with a larger global size if need be. Keep the "
            "local size a multiple of CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE."
        )
    width, *others = launches.shape.global_size
    largest = min(max(launches.items // wanted, multiple), (launches.shape.local_size or [0])[0])
    for size in range(min(largest, _LARGEST_GROUP) // multiple * multiple, 0, -multiple):
        count = launches.items // size
        if width % size == 0 and commands.fill(count, cpus):
            return (
                f"Use a local size of {size}{'x1' * len(others)}, which makes {count:,} "
                f"work-groups and keeps the kernel's preferred multiple of {multiple}."
            )
    return (
        f"Split the work among more work-items: use a global size of {wanted * multiple:,} or "
        f"more, in groups of {multiple}, which is the kernel's preferred multiple. Smaller groups "
        "may lose the runtime's vectors."
    )

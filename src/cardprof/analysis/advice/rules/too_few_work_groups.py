"""A CPU runtime gives each work-group to one thread, and a launch has too few for the cores."""

from collections import defaultdict
from collections.abc import Iterator

from cardprof.analysis.advice import commands, cores
from cardprof.analysis.advice.commands import Launches
from cardprof.analysis.advice.finding import Finding, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.analysis.trace import kernels, trace_keys
from cardprof.common.text import counted

_SHORTEST_NS = 100_000  # A shorter launch ends before further threads have woken.
_GROUPS_A_CORE = 4  # So that the last ones to finish leave little idle.


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only("kernel", *commands.ENQUEUER_KEYS)
    cpus = cores.usable(profile.card.index.summary)
    narrow: dict[str, list[Launches]] = defaultdict(list)
    for alike in profile.shared(commands.on_cpus):
        if alike.leave_idle(cpus) and alike.typical_ns >= _SHORTEST_NS:
            narrow[alike.name].append(alike)
    if not narrow:
        return
    # Launches from several queues may fill the cores together.
    every = profile.traced(kernels.launches, is_whole=True)
    together = Periods.covered(every.session_ns(every["start"]), every.session_ns(every["end"]), 2)
    for name, launches in narrow.items():
        alone_ns = (Periods.union(alike.running for alike in launches) - together).total_ns
        if not profile.matters(alone_ns):
            continue
        worst, share = (
            max(launches, key=lambda alike: alike.total_ns),
            alone_ns / profile.elapsed_ns,
        )
        at_most = "" if worst.shape.local_size else "at most "
        wanted = f"at least {_GROUPS_A_CORE * cpus:,} work-groups"
        yield Finding(
            name,
            share,
            f"Its sizes, {trace_keys.spelt(worst.shape)}, make "
            f"{at_most}{counted(worst.groups, 'work-group')} for "
            f"{cpus:,} cores, and a core runs a whole group. Such launches took "
            f"{duration(alone_ns)}, {percent(share)} of the elapsed time.",
            f"Use a smaller local size, or leave it to the runtime, to get {wanted}."
            if worst.items >= _GROUPS_A_CORE * cpus
            else f"Split the work among more work-items, to get {wanted}.",
        )

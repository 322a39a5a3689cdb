"""A process builds the same kernels again and again."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import commands, places
from cardprof.analysis.advice.finding import Finding, NotChecked, Place, duration
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.advice.sampled import sampled
from cardprof.analysis.table import percent
from cardprof.analysis.trace import devices
from cardprof.results.trace.tables import Build

JUDGES_HOST = True

_FEWEST_BUILDS = 4  # Fewer may be one for each device, precision or context.


def find(profile: Profile) -> Iterator[Finding]:
    if not profile.has_trace():
        return
    profile.heed_only(*commands.ENQUEUER_KEYS)
    traced = profile.traced(devices.build_rows)
    alike: dict[tuple[int, tuple[str, ...]], list[Build]] = defaultdict(list)
    for number in traced["number"].tolist():
        build = traced.lists.builds[number]
        if build.kernels and not build.status:
            alike[traced.lists.threads[build.thread].pid, tuple(build.kernels)].append(build)
    for (_, kernels), builds in alike.items():
        if len(builds) < _FEWEST_BUILDS:
            continue
        # The first is needed, and also pays for starting the compiler.
        starts, lengths = np.array([(b.start_ns, b.duration_ns) for b in builds[1:]], np.int64).T
        again = profile.periods(starts, starts + lengths) & profile.window
        if not profile.matters(again_ns := again.total_ns):
            continue
        versions = len({(b.source or b.il or tuple(b.binaries), b.options) for b in builds})
        is_repeated = 2 * versions <= len(builds)
        share = again_ns / profile.elapsed_ns
        yield Finding(
            kernels[0],
            share,
            f"Its program was built {len(builds):,} times, "
            + (
                "always from the same source and options"
                if versions == 1
                else f"in {versions:,} versions of source or options"
            )
            + f". The builds after the first took {duration(again_ns)}, {percent(share)} of the "
            "elapsed time.",
            "Build the program once, before the loop, and keep it and its kernel objects."
            if is_repeated
            else "Pass the values that change as kernel arguments, instead of putting them into "
            "the source or -D options, and build once.",
            _place(profile, again),
        )


def _place(profile: Profile, building: Periods) -> Place:
    """Returns the user's line in the samples of this time. The trace has no stacks of builds."""
    try:
        samples = profile.shared(sampled)
    except NotChecked:
        return Place()
    rows = building.hold(samples.times)
    frame = places.heaviest_frame(profile, samples.nodes[rows], samples.shares[rows])
    return places.place_of(frame)

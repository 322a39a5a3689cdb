"""A kernel keeps its threads' own values in local memory, because they do not fit in registers."""

from collections.abc import Iterator

from cardprof.analysis.advice import gpu
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.common.nvidia import cupti, kernel_metrics

_MUCH = 0.4  # Of all its sectors.
_BUSY = 0.2  # Sectors in each cycle of an SM.


def find(profile: Profile) -> Iterator[Finding]:
    for kernel in profile.shared(gpu.timed):
        counters = kernel.attributed
        if not (counters and counters.has(*kernel_metrics.LOCAL_SECTORS, *kernel_metrics.SECTORS)):
            continue
        local = sum(map(counters.total, kernel_metrics.LOCAL_SECTORS))
        share = local / max(local + sum(map(counters.total, kernel_metrics.SECTORS)), 1)
        if share >= _MUCH and local >= _BUSY * counters.total(cupti.ACTIVE_CYCLES):
            yield kernel.finding(
                f"{percent(share)} of its loads' and stores' bytes went to local memory, which "
                f"holds what does not fit in its {kernel.shape.registers} registers a thread.",
                "Allow it more registers, by loosening __launch_bounds__ or -maxrregcount, or keep "
                "fewer values alive. An array lives there too, unless its indices are constants.",
            )

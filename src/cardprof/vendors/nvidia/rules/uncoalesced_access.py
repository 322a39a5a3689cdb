"""The threads of a kernel's warps touch global memory far apart."""

from collections.abc import Iterator

from cardprof.analysis.advice import gpu
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.common.nvidia import cupti, kernel_metrics

# Neighbouring threads that each take 16 bytes need 16 sectors, so fewer prove nothing.
_SCATTERED = 20
_BUSY = 0.1  # Sectors in each cycle of an SM.


def find(profile: Profile) -> Iterator[Finding]:
    ways = list(
        zip(("load", "store"), kernel_metrics.SECTORS, kernel_metrics.REQUESTS, strict=True)
    )
    for kernel in profile.shared(gpu.timed):
        counters, found = kernel.attributed, []
        for way, sectors, requests in ways:
            if counters and counters.has(sectors, requests) and counters.total(requests):
                each = counters.total(sectors) / counters.total(requests)
                is_busy = counters.total(sectors) >= _BUSY * counters.total(cupti.ACTIVE_CYCLES)
                found += [f"{each:.0f} for a {way}"] if each >= _SCATTERED and is_busy else []
        if found:
            yield kernel.finding(
                f"Of global memory's 32-byte sectors, its warps touched {' and '.join(found)}, "
                "where neighbouring floats need 4.",
                "Let neighbouring threads take neighbouring addresses: swap the roles of the "
                "indices, keep each field in an array of its own, or go through shared memory.",
            )

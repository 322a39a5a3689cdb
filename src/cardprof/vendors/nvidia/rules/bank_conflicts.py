"""A GPU's threads read or write shared memory in one bank at once, and have to take turns."""

import math
from collections.abc import Iterator

import numpy as np

from cardprof.analysis.advice import gpu
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.common.nvidia import cupti
from cardprof.vendors.nvidia.rules import ISSUED

_ADVICE = (
    "Let the 32 threads of a warp touch different banks, which are 4-byte words modulo 32: pad the "
    "rows, as in tile[32][33], swizzle the index, or swap the two indexes."
)
_CONFLICTING = 0.3  # Of shared memory's passes.
_BUSY = 0.3  # An SM makes at most one pass a cycle. Far below that, conflicts hide in other work.
_QUEUE_IS_FULL = 0.25  # Of a kernel's samples.
_MOST_WARPS = 64  # On an SM.
_SHARED = ("LDS", "STS", "ATOMS", "LDSM", "STSM")
# These wait in the same queue, and may hold it for this many cycles.
_OTHERS = dict.fromkeys(("MUFU", "I2F", "F2I", "F2F", "FRND", "POPC", "FLO", "BREV"), 8)
_OTHERS |= dict.fromkeys(("SHFL", "LDC", "BAR", "MATCH", "REDUX"), 4)
_OTHERS |= dict.fromkeys(("LDG", "STG", "LDL", "STL", "LD", "ST", "LDGSTS", "ATOM", "ATOMG"), 32)


def find(profile: Profile) -> Iterator[Finding]:
    for kernel in profile.shared(gpu.timed):
        yield from _counted(kernel)
    for sampled in profile.shared(gpu.stalled):
        yield from _inferred(sampled)
    gpu.need_counters(profile)


def _counted(kernel: gpu.Timed) -> Iterator[Finding]:
    share, counters = kernel.counters.get("conflict_share") or 0, kernel.attributed
    if counters and share >= _CONFLICTING:
        busy = counters.total(cupti.WAVEFRONTS) / max(counters.total(cupti.ACTIVE_CYCLES), 1)
        if busy >= _BUSY:
            yield kernel.finding(
                f"{kernel.counters['bank_conflicts']:,} bank conflicts a launch were "
                f"{percent(share)} of its passes over shared memory, which was busy in "
                f"{percent(min(busy, 1))} of the cycles.",
                f"{_ADVICE} --analysis gpu-hotspots finds the line.",
            )


def _inferred(kernel: gpu.Stalled) -> Iterator[Finding]:
    """Finds conflicts where shared memory's queue is full, although few accesses get through it.

    A sample shows one of an SM's warps, so the share of them that issue an access, times the most
    warps that there can be, bounds the accesses in a cycle.
    """
    if kernel.of("mio_throttle").sum() < _QUEUE_IS_FULL * kernel.count:
        return
    gpu.need_code(kernel)
    mnemonics = [each.mnemonic.split(".") for each in kernel.listing.instructions]
    is_shared = np.array([parts[0] in _SHARED for parts in mnemonics])
    waiting, issued = kernel.of("mio_throttle") * is_shared, kernel.of(ISSUED)
    if waiting.sum() < _QUEUE_IS_FULL * kernel.count:
        return
    cycles = float((issued * np.array(list(map(_cycles, mnemonics)))).sum())
    cycles += 3 * math.sqrt(4 * cycles) + 12  # What chance could have hidden.
    if (least := kernel.count / (_MOST_WARPS * cycles)) >= 2:
        rows = kernel.worst(waiting)
        yield Finding(
            kernel.name,
            kernel.listing.counts.share_of_whole,
            f"It has {percent(kernel.share(kernel.count))} of the samples, and in "
            f"{percent(waiting.sum() / kernel.count)} of those it waited for room in shared "
            f"memory's queue. Its accesses took at least {int(least)} times as long as they would "
            "without conflicts.",
            f"{_ADVICE} --analysis gpu-counters counts the conflicts.",
            kernel.place(rows),
        )


def _cycles(mnemonic: list[str]) -> int:
    """Returns the cycles for which an instruction may hold the queue without any conflict."""
    if mnemonic[0] not in _SHARED:
        return _OTHERS.get(mnemonic[0], 0)
    is_widest = "128" in mnemonic or mnemonic[0] in ("LDSM", "STSM", "ATOMS")
    return 4 if is_widest else 2 if "64" in mnemonic else 1

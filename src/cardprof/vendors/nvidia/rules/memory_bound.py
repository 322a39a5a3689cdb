"""A GPU's kernel is held up by global memory."""

from collections.abc import Iterator

from cardprof.analysis.advice import gpu
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.symbols.disassembly.instruction import Trait

_NEAR_PEAK = 0.6
_MOSTLY = 0.6  # Of a kernel's samples.
_LESS = (
    "Move fewer bytes: fuse it with the kernels before and after it, use narrower types, or reuse "
    "data from shared memory."
)


def find(profile: Profile) -> Iterator[Finding]:
    for kernel in profile.shared(gpu.timed):
        if (share := kernel.counters.get("dram_share") or 0) >= _NEAR_PEAK:
            read, written = (
                kernel.counters[f"dram_{w}_bytes_per_second"] for w in ("read", "write")
            )
            yield kernel.finding(
                f"It read {read / 1e9:,.0f} GB/s from DRAM and wrote {written / 1e9:,.0f} GB/s, "
                f"{percent(share)} of the peak.",
                f"{_LESS} Faster arithmetic will not help.",
            )
    for sampled in profile.shared(gpu.stalled):
        waiting = sampled.of("long_scoreboard", "lg_throttle")
        # Warps that feed tensor cores wait by design, while the few that compute are busy.
        has_matrices = any(each.traits & Trait.MATRIX for each in sampled.listing.instructions)
        if waiting.sum() >= _MOSTLY * sampled.count and not has_matrices:
            yield Finding(
                sampled.name,
                sampled.share(waiting.sum()),
                f"It waited for global memory in {percent(waiting.sum() / sampled.count)} of its "
                f"samples, which is {percent(sampled.share(waiting.sum()))} of all.",
                f"{_LESS} If --analysis gpu-counters shows DRAM far from its peak, let "
                "neighbouring threads read neighbouring addresses instead, and load earlier.",
                sampled.place(sampled.worst(waiting)),
            )
    gpu.need_counters(profile)

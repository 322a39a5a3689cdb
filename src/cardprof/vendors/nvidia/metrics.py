"""What NVIDIA's metrics mean to the tables of counters."""

import re
from collections.abc import Iterable

from cardprof.common.nvidia import cupti, kernel_metrics
from cardprof.common.vendors import KernelMetrics, Metrics, Share
from cardprof.vendors.nvidia import occupancy

_RATIO = re.compile(r"\.(pct|ratio|per_|max_rate|peak_sustained$)")


def _asked_for(metrics: Iterable[str]) -> list[str]:
    """Returns those that -e named. A default recording has none."""
    chosen = [metric for metric in metrics if metric not in cupti.ALWAYS]
    has_peak = any("peak_sustained" in metric for metric in chosen)
    return [] if has_peak and cupti.DEFAULT_METRICS.issuperset(chosen) else chosen


def _of_peak(metric: str) -> Share:
    return Share(metric, metric + cupti.PEAK, grows_with_time=True)


# In the order of `enum reason` in agent/shims/cuda/candidates.h.
_REASONS = {
    "not chosen": "no --kernel matches its name",
    "collective": "it waits for other GPUs, and might never end if it ran alone",
    "cooperative": "it is a cooperative launch, which might never end if it were measured",
    "overlaps": "another stream began a kernel during each of its launches, so it may wait for "
    "that one, and might never end if it ran alone. If it does not wait, record with --env "
    "CUDA_LAUNCH_BLOCKING=1",
    "in a graph": "CUPTI cannot measure one kernel of a CUDA graph. Run the program without graphs",
    "GPU busy": "it was launched while earlier work ran on, which may have been waiting for it. "
    "If that does not wait, record with --env CUDA_LAUNCH_BLOCKING=1",
    "waits": "it did not end while the thread that launched it was held, so it waits for that "
    "thread, and would never end if it were measured",
}
_PIPES = {
    "fma_share": "FP32 pipe",
    "alu_share": "integer pipe",
    "fp64_share": "FP64 pipe",
    "special_share": "special functions",
}
_OF_KERNELS = KernelMetrics(
    duration=kernel_metrics.DURATION,
    shares={f"{unit}_share": _of_peak(metric) for unit, metric in kernel_metrics.UNITS.items()},
    ratios={
        "l2_hit_rate": (
            (kernel_metrics.L2_HITS,),
            (kernel_metrics.L2_HITS, kernel_metrics.L2_MISSES),
        ),
        "sectors_per_request": (kernel_metrics.SECTORS, kernel_metrics.REQUESTS),
    },
    counts={
        "instructions": (kernel_metrics.INSTRUCTIONS,),
        "global_requests": kernel_metrics.REQUESTS,
        "local_sectors": kernel_metrics.LOCAL_SECTORS,
    },
    memory_units={"dram_share": "DRAM", "l2_share": "L2", "l1_share": "L1 and shared memory"},
    compute_units={"tensor_share": "tensor cores", "issue_share": "instruction issue", **_PIPES},
    arithmetic=tuple(_PIPES),
    feeds={"l1_share": "tensor_share"},
    occupancy=occupancy.theoretical,
    reasons=_REASONS,
)
METRICS = Metrics(
    is_metric=cupti.is_metric,
    is_ratio=lambda metric: bool(_RATIO.search(metric)),
    asked_for=_asked_for,
    spellings=cupti.spellings,
    shares={
        "occupancy": Share(cupti.WARPS, cupti.PEAK_WARPS, grows_with_time=False),
        "active_sms": Share(cupti.ACTIVE_CYCLES, cupti.CYCLES, grows_with_time=True),
        "conflict_share": Share(cupti.CONFLICTS, cupti.WAVEFRONTS, grows_with_time=False),
        "tensor_share": _of_peak(cupti.TENSOR_CYCLES),
        **{f"{path}_share": _of_peak(metric) for path, metric in cupti.PATHS.items()},
    },
    paths=cupti.PATHS,
    bank_conflicts=cupti.CONFLICTS,
    shared_wavefronts=cupti.WAVEFRONTS,
    of_kernels=_OF_KERNELS,
)

"""What NVIDIA's metrics mean to the tables of counters."""

import re
from collections.abc import Iterable

from cardprof.common.nvidia import cupti
from cardprof.common.vendors import Metrics, Share

_RATIO = re.compile(r"\.(pct|ratio|per_|max_rate|peak_sustained$)")


def _asked_for(metrics: Iterable[str]) -> list[str]:
    """Returns those that -e named. A default recording has none."""
    chosen = [metric for metric in metrics if metric not in cupti.ALWAYS]
    has_peak = any("peak_sustained" in metric for metric in chosen)
    return [] if has_peak and cupti.DEFAULT_METRICS.issuperset(chosen) else chosen


def _of_peak(metric: str) -> Share:
    return Share(metric, metric + cupti.PEAK, grows_with_time=True)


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
)

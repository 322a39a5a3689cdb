"""What the tables show of a GPU's metrics."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cardprof.common import cupti

_IS_RATIO = re.compile(r"\.(pct|ratio|per_|max_rate|peak_sustained$)")
_DEFAULTS = {*cupti.ALWAYS, *(metric for group in cupti.DEFAULT_GROUPS for metric in group)}


class Share(NamedTuple):
    part: str
    whole: str
    grows_with_time: bool  # The whole does, also while the device is idle.


SHARES = {
    "occupancy": Share(cupti.WARPS, cupti.PEAK_WARPS, False),
    "active_sms": Share(cupti.ACTIVE_CYCLES, cupti.CYCLES, True),
    "conflict_share": Share(cupti.CONFLICTS, cupti.WAVEFRONTS, False),
    "tensor_share": Share(cupti.TENSOR_CYCLES, cupti.TENSOR_CYCLES + cupti.PEAK, True),
} | {f"{path}_share": Share(own, own + cupti.PEAK, True) for path, own in cupti.PATHS.items()}


def asked_for(metrics: Iterable[str]) -> list[str]:
    """Those that -e named, which show under their own names. None in a default recording."""
    own = [metric for metric in metrics if metric not in cupti.ALWAYS]
    is_default = _DEFAULTS.issuperset(own) and any("peak_sustained" in metric for metric in own)
    return [] if is_default else own


def is_ratio(metric: str) -> bool:
    """Otherwise it is a count, which adds up over time."""
    return bool(_IS_RATIO.search(metric))

"""Works out a trial's median time, and how well it is known."""

import math
import statistics
from collections.abc import Sequence

from cardprof.proto.trials_pb2 import Times

_DEVIATIONS = 1.96  # For 95% confidence.


def summary(times_ns: Sequence[float]) -> Times:
    """The interval lies between two of the times, so it assumes nothing of their distribution."""
    ordered, count = sorted(times_ns), len(times_ns)
    outside = max(math.floor((count + 1 - _DEVIATIONS * math.sqrt(count)) / 2) - 1, 0)
    return Times(
        repeats=count,
        median_ns=statistics.median(ordered),
        low_ns=ordered[outside],
        high_ns=ordered[-1 - outside],
        spread_ns=ordered[-1 - count // 4] - ordered[count // 4],
    )


def precision(times: Times) -> float:
    """Returns half of the interval's width, as a fraction of the median."""
    return (times.high_ns - times.low_ns) / 2 / times.median_ns if times.median_ns else 0

"""How far two runs of one program may lie apart without any change to it.

There are two causes. Sampling's part follows from the counts, and shrinks as they grow. The
machine's part does neither: caches, clock speed and a busy sibling core slow one kind of work more
than another. One pair of runs cannot measure that, so it is an allowance, which bench/diff_noise.py
puts to the test. A change counts only if it exceeds both.

Times that are measured, such as device-time, have no sampling. In its place stands how much the
times with one stack differ among themselves (diff_spread.py).
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

SHARE_ALLOWANCE = 0.08  # For a share of one half.
AMOUNT_ALLOWANCE = 0.15  # Of the amount before.
# Of all measured time. Commands of a few microseconds vary tenfold, and matter to nobody.
NEGLIGIBLE_SHARE = 0.001
_FALSE_ALARMS = 0.01  # For a whole table, however many rows it has.


def deviations(rows: int) -> float:
    """Returns how many standard errors chance may reach in the luckiest of so many rows."""
    return -NormalDist().inv_cdf(_FALSE_ALARMS / 2 / max(rows, 1))


@dataclass(frozen=True)
class Share:
    value: float
    of: float  # The number of samples, discounted where their periods differ.


def of_shares(before: Share, after: Share, reach: float) -> float:
    """Returns how far sampling alone may move a share. `reach` is from `deviations`."""
    pair = (before, after)
    pooled = sum(s.value * s.of for s in pair) / (before.of + after.of)
    step = 1 / before.of + 1 / after.of
    # The first is too small for a few samples of a short run, the second for none at all.
    variance = max(_spread(pooled) * step, sum(_spread(s.value) / s.of for s in pair))
    return reach * math.sqrt(variance) + step / 2


def between_runs(before: Share, after: Share, allowance: float) -> float:
    """Returns the allowance for this share, given that for a share of one half."""
    return allowance * 2 * math.sqrt(_spread((before.value + after.value) / 2))


def of_amounts(before: float, after: float, steps: tuple[float, float], reach: float) -> float:
    """Returns how far sampling alone may move an amount.

    `steps` is the amount that one sample stands for in each run.
    """
    variance = max((before + after) / 2 * sum(steps), before * steps[0] + after * steps[1])
    return reach * math.sqrt(variance) + sum(steps) / 2


def of_means(deviation: tuple[float, float], counts: tuple[int, int], reach: float) -> float:
    """Returns how far chance alone may move the mean time of some launches.

    It is widened as Student's t is, since a few launches say little about their own spread.
    """
    if (freedom := min(counts) - 1) < 1:
        return math.inf
    widened = math.sqrt(freedom * math.expm1(reach**2 / (freedom - 0.5)))
    error = math.sqrt(sum(d * d / n for d, n in zip(deviation, counts, strict=True)))
    return widened * error


def variance_of_share(share: float, variance: float, whole: float, of_whole: float) -> float:
    """Returns the variance of a share of measured time, from those of its time and of the whole."""
    return ((1 - share) ** 2 * variance + share**2 * max(of_whole - variance, 0)) / whole**2


def _spread(share: float) -> float:
    return max(share * (1 - share), 0)

"""The selected samples, for rules about where the CPUs spent their time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardprof.analysis.advice.finding import NotChecked
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.spans import to_session_ns
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array, translated
from cardprof.symbols.model import Function

# With this many behind it, a share is within a fifth of its true value 19 times in 20.
FEWEST_SAMPLES = 100
_MOST_QUICK_SAMPLES = 100_000
_TIME_EVENTS = ("cycles", "cpu-clock", "task-clock")

Test = Callable[[Function], bool]


@dataclass
class Sampled:
    """A row for each sample. A quick look takes every nth, and lets it stand for the others."""

    card: Card
    column_ns: Array
    threads: Array
    nodes: Array
    shares: Array
    counts: Array

    @cached_property
    def times(self) -> Array:
        return to_session_ns(self.card, self.column_ns)

    @cached_property
    def functions(self) -> Array:
        return self.function_of(self.nodes)

    def function_of(self, nodes: Array) -> Array:
        locations = self.card.index.nodes["label"][nodes]
        return np.asarray(self.card.names.function_of_location[locations])

    def passing(self, test: Test, functions: Array) -> Array:
        known = self.card.names.functions
        return translated(functions, lambda number: test(known[number])).astype(bool)

    def callers_beyond(self, is_skipped: Test) -> Array:
        """Each sample's innermost function that is not skipped, or else its outermost."""
        parents, nodes = self.card.index.nodes["parent"], self.nodes.copy()
        moving = np.arange(len(nodes))
        while len(moving):
            moving = moving[parents[nodes[moving]] != 0]
            moving = moving[self.passing(is_skipped, self.function_of(nodes[moving]))]
            nodes[moving] = parents[nodes[moving]]
        return self.function_of(nodes)

    def ranked(self, functions: Array, rows: Array | slice) -> list[tuple[Function, float]]:
        """With their shares, the largest first."""
        shares = np.bincount(functions[rows], self.shares[rows])
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        return [(self.card.names.functions[n], float(shares[n])) for n in order.tolist()]

    def are_enough(self, rows: Array | slice) -> bool:
        return bool(self.counts[rows].sum() >= FEWEST_SAMPLES)


def sampled(profile: Profile) -> Sampled:
    samples, event = profile.samples, profile.selected.event
    if samples is None or profile.selected.count < FEWEST_SAMPLES:
        raise NotChecked(f"that takes {FEWEST_SAMPLES} samples; record for longer, or raise -F")
    if not any(name in event for name in _TIME_EVENTS):
        raise NotChecked(f"{event} does not measure CPU time")
    periods = samples.column("period")
    step = len(periods) // _MOST_QUICK_SAMPLES + 1 if profile.is_quick else 1
    return Sampled(
        profile.card,
        samples.column("time")[::step].astype(np.int64),
        samples.column("thread")[::step],
        samples.column("node")[::step],
        periods[::step] * (step / profile.selected.weight),
        samples.column("count")[::step].astype(np.int64) * step,
    )

"""The selected samples, for rules about where the CPUs spent their time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cardprof.analysis.advice.finding import NotChecked
from cardprof.analysis.advice.profile import FEWEST_SAMPLES, Profile
from cardprof.analysis.profile import categories
from cardprof.analysis.select.samples import Rows, Samples
from cardprof.analysis.select.spans import to_session_ns
from cardprof.analysis.sums.sums import by_function
from cardprof.results.result import Card
from cardprof.results.trace.arrays import Array, translated
from cardprof.symbols.model import Function

_MOST_SAMPLES, _MOST_QUICK_SAMPLES = 1_000_000, 20_000  # Shares are then good to 0.1 and 0.7%.
_TIME_EVENT = re.compile(r"(^|/)(((cpu|ref)[-_])?cycles|(cpu|task)-clock)($|[:/,])", re.I)
_SYSTEM = re.compile(r"lib(c|pthread|stdc\+\+)[-.].*|ld-.*|\[vdso\]")

Test = Callable[[Function], bool]


@dataclass
class Sampled:
    """A row for each sample. Of very many, an even selection stands for all.

    A column is read only when asked for: after a long recording, it has to come from the disk.
    """

    card: Card
    _rows: Rows
    _share_of_one: float  # Of a period of 1.

    def _column(self, name: str) -> Array:
        return self.card.index.columns[name][self._rows]

    @cached_property
    def column_ns(self) -> Array:
        return self._column("time")

    @cached_property
    def threads(self) -> Array:
        return self._column("thread")

    @cached_property
    def nodes(self) -> Array:
        return self._column("node")

    @cached_property
    def functions(self) -> Array:
        return self.card.names.function_of_location[self._column("location")]

    @cached_property
    def shares(self) -> Array:
        return self._column("period") * self._share_of_one

    @cached_property
    def counts(self) -> Array:
        return self._column("count")

    @cached_property
    def times(self) -> Array:
        return to_session_ns(self.card, self.column_ns)

    def function_of(self, nodes: Array) -> Array:
        locations = self.card.index.nodes["label"][nodes]
        return np.asarray(self.card.names.function_of_location[locations])

    def passing(self, test: Test, functions: Array) -> Array:
        """Returns whether each of these functions, given by number, passes the test."""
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

    def under(self, test: Test) -> Array:
        """Returns whether any frame of each sample's stack passes the test."""
        return self.passing(test, self.callers_beyond(lambda function: not test(function)))

    def ranked(self, functions: Array, rows: Array | slice) -> list[tuple[Function, float]]:
        """Returns the functions of these rows with their shares, the largest first."""
        shares = np.bincount(functions[rows], self.shares[rows])
        order = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        return [(self.card.names.functions[n], float(shares[n])) for n in order.tolist()]

    def are_enough(self, rows: Array | slice) -> bool:
        return bool(self.counts[rows].sum() >= FEWEST_SAMPLES)


def is_system(function: Function) -> bool:
    """Returns whether a function's time belongs to its caller.

    That is not so for copying, which is a transfer's real work.
    """
    if _SYSTEM.fullmatch(function.module):
        return "mem" not in function.name
    return categories.category_of(function) == categories.LINUX


def timed_samples(profile: Profile) -> Samples:
    """Returns the samples, or raises NotChecked if they are too few or do not measure CPU time."""
    samples, event = profile.samples, profile.selected.event
    if samples is not None and not _TIME_EVENT.search(event):
        raise NotChecked(f"{event} does not measure CPU time; choose another with --event")
    if samples is None or profile.selected.count < FEWEST_SAMPLES:
        raise NotChecked(f"that takes {FEWEST_SAMPLES} samples; record for longer, or raise -F")
    return samples


def sampled(profile: Profile) -> Sampled:
    samples = timed_samples(profile)
    size = samples.span.stop - samples.span.start
    step = size // (_MOST_QUICK_SAMPLES if profile.is_quick else _MOST_SAMPLES) + 1
    rows = samples.thinned(step) if step > 1 else samples.rows
    return Sampled(profile.card, rows, step / profile.selected.weight)


def share_of(profile: Profile, test: Test) -> float:
    """Returns the share of the functions that pass. Without filters, it reads no sample."""
    sums = by_function(timed_samples(profile))
    passes = profile.shared(sampled).passing(test, sums.labels)
    return float(sums.weights[passes].sum() / profile.selected.weight)

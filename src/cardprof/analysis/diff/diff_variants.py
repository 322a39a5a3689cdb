"""Which variants of a kernel in two results are compared with each other."""

from collections.abc import Callable, Hashable, Sequence

from cardprof.analysis.select.kernel_variants import of_result
from cardprof.analysis.select.selection import Selection
from cardprof.common.labels import TRIAL
from cardprof.results.result import Result
from cardprof.results.variants import Variant


class Pairs:
    """Gives the variants of both results labels that are equal where they are to be compared.

    A kernel with one variant in each result is compared with its old self, however it was edited.
    """

    def __init__(self, before: Result, after: Result, selections: Sequence[Selection]) -> None:
        had, has = of_result(before), of_result(after)
        # A trial has one variant, though its sweep has many.
        self._of_trials = all(_is_one_trial(selection) for selection in selections)
        # By result, name and the label that a table of that result shows, which may be empty.
        self._labels: dict[tuple[bool, str, str], str] = {}
        for name in had.keys() | has.keys():
            old, new = had.get(name, {}), has.get(name, {})
            if max(len(old), len(new)) < 2:
                continue
            partners = _partners(list(old), list(new))
            for label in new.values():
                self._labels[True, name, label if len(new) > 1 else ""] = label
            for variant, label in old.items():
                shared = new[partners[variant]] if variant in partners else f"{label} before"
                self._labels[False, name, label if len(old) > 1 else ""] = shared

    def label(self, is_after: bool, name: str, shown: str | None) -> str | None:
        """Returns the shared label for what a table of one result shows as a kernel's variant."""
        if self._of_trials:
            return ""
        return self._labels.get((is_after, name, shown or ""), shown)


def _is_one_trial(selection: Selection) -> bool:
    patterns = selection.patterns.get(TRIAL, ())
    return len(patterns) == 1 and patterns[0].isdecimal()


def _partners(old: list[Variant], new: list[Variant]) -> dict[Variant, Variant]:
    """Pairs the variants that did not change, then those with the same options, then the rest.

    The edited ones are paired in the order of their builds, if both results have as many.
    """
    partners = {variant: variant for variant in old if variant in new}
    likenesses: list[Callable[[Variant], Hashable]] = [lambda v: v.options, lambda _: None]
    for likeness in likenesses:
        old = [variant for variant in old if variant not in partners]
        new = [variant for variant in new if variant not in partners.values()]
        for kind in set(map(likeness, old)):
            olds, news = ([v for v in side if likeness(v) == kind] for side in (old, new))
            if len(olds) == len(news):
                partners.update(zip(olds, news, strict=True))
    return partners

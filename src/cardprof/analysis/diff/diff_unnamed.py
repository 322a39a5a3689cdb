"""Pairs the code that has names in one of two results with the same code without them."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from cardprof.results.result import Result
from cardprof.results.trace.arrays import groups
from cardprof.symbols.model import Function

UNNAMED = "(unnamed)"
_MOSTLY, _HARDLY = 0.5, 0.1  # Shares of a module's samples that have no name.

Name = tuple[str, str, str]  # A function's module, name and where.


class _Stretch(NamedTuple):
    """The offsets of a build between which a function was seen."""

    first: int
    last: int
    function: Function


def _name(function: Function) -> Name:
    return function.module, function.name, function.where


def _unnamed_shares(result: Result) -> dict[str, float]:
    every, unnamed = Counter[str](), Counter[str]()
    for card in result.cards:
        counts = np.bincount(card.names.function_of_location, card.index.self_samples).tolist()
        for function, count in zip(card.names.functions, counts, strict=False):
            every[function.module] += count
            unnamed[function.module] += count if function.explanation >= 0 else 0
    return {module: unnamed[module] / count for module, count in every.items() if count}


def _stretches(result: Result, modules: set[str]) -> dict[str, list[_Stretch]]:
    """Returns the functions of some modules, by the identity of their build."""
    found = defaultdict(list)
    for card in result.cards:
        index, numbers = card.index, card.names.function_of_location
        is_wanted = np.array([m.name in modules and bool(m.identity) for m in index.modules])
        rows = np.flatnonzero(index.is_in_a_stack & is_wanted[index.locations["module"]])
        for places in groups(
            index.locations["module"][rows] << 32 | numbers[rows].astype(np.uint64)
        ):
            locations = index.locations[rows[places]]
            ends = int(locations["offset"].min()), int(locations["offset"].max())
            function = card.names.functions[numbers[rows[places[0]]]]
            found[index.modules[locations["module"][0]].identity].append(_Stretch(*ends, function))
    return found


class Uneven:
    """Renames the rows of the modules that only one of two results has the names of.

    Code of one build is matched by its location. Whatever is left over is one row for each module,
    since it cannot be told whether the other result has it.
    """

    def __init__(self, before: Result, after: Result) -> None:
        results, shares = (before, after), [_unnamed_shares(each) for each in (before, after)]
        self._names: list[dict[Name, Name]] = [{}, {}]
        self.lacking: list[set[str]] = [set(), set()]  # For each side: the modules without names.
        for poor, rich in ((0, 1), (1, 0)):
            self.lacking[poor] = {
                module
                for module, share in shares[poor].items()
                if share >= _MOSTLY and shares[rich].get(module, 1) <= _HARDLY
            }
            if self.lacking[poor]:
                self._pair(results, poor, rich)

    def _pair(self, results: tuple[Result, Result], poor: int, rich: int) -> None:
        modules, names = self.lacking[poor], self._names[poor]
        named = _stretches(results[rich], modules)
        for identity, stretches in _stretches(results[poor], modules).items():
            others = [each for each in named.get(identity, ()) if each.function.explanation < 0]
            firsts, lasts = (np.array([each[n] for each in others], np.uint64) for n in (0, 1))
            for first, last, function in stretches:
                meeting = np.flatnonzero((firsts <= last) & (lasts >= first))
                if function.explanation >= 0 and len(meeting) == 1:
                    names[_name(function)] = _name(others[meeting[0]].function)
        functions = [
            [f for c in r.cards for f in c.names.functions if f.module in modules] for r in results
        ]
        shared = {*names.values(), *(_name(f) for f in functions[poor] if f.explanation < 0)}
        for side in (poor, rich):
            for name in map(_name, functions[side]):
                if name not in shared:
                    self._names[side].setdefault(name, (name[0], UNNAMED, ""))

    def name(self, name: Name, is_after: bool) -> Name:
        return self._names[is_after].get(name, name)

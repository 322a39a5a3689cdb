"""Finds the function whose listing shows a name or a line that some table had in a row."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cardprof.analysis.diff.diff_names import lasting_name
from cardprof.results.result import Result
from cardprof.symbols.model import DEVICE, Function, SourceFrame


class Named(NamedTuple):
    """What a row says of some code. Any part may be missing."""

    function: str = ""
    module: str = ""
    where: str = ""
    file: str = ""  # The whole path, or its end.
    line: int = 0


class Located(NamedTuple):
    function: Function
    place: SourceFrame | None = None  # The line to show first.
    note: str = ""  # Why the function is not the one that was named.


def locate(result: Result, named: Named) -> Located | None:
    """Returns None if there is only a bare name to go by, or if nothing fits."""
    if not (named.module or named.file):
        return None
    known = _by_heat(result, named.module)
    if named.module == DEVICE:  # A kernel's code is in another module, and a transfer has none.
        is_kernel = any(f.is_kernel and f.name == named.function for f in known)
        return None if is_kernel else Located(Function(named.function, DEVICE))
    found = next((f for f in known if (f.name, f.where) == (named.function, named.where)), None)
    if found and named.module:
        return Located(found, _in_lines(result, named, found.__eq__) if named.file else None)
    # A comparison leaves out what differs between builds, such as `.constprop.0`.
    for copy in known if named.module and named.function else ():
        if lasting_name(copy.name) == named.function and named.where in ("", copy.where):
            is_same = copy.name == named.function
            return Located(copy, None, "" if is_same else f"The compiler calls it {copy.name}.")
    return holder(result, named)


def _by_heat(result: Result, module: str) -> list[Function]:
    """Returns a module's functions, those with the most samples first."""
    heat: Counter[Function] = Counter()
    for card in result.cards:
        counts = np.bincount(card.names.function_of_location, card.index.self_samples).tolist()
        for function, count in zip(card.names.functions, counts, strict=False):
            if function.module == module:
                heat[function] += count
    return [function for function, _ in heat.most_common()]


def _places(
    result: Result, named: Named, is_wanted: Callable[[Function], bool]
) -> Counter[tuple[Function, SourceFrame, bool]]:
    """Counts the samples of each frame that fits, with its function and whether it was inlined."""

    def fits(frame: SourceFrame) -> bool:
        if not named.file:
            return frame.function == named.function
        is_in_file = frame.file == named.file or frame.file.endswith(f"/{named.file}")
        return is_in_file and named.line in (0, frame.line)

    found: Counter[tuple[Function, SourceFrame, bool]] = Counter()
    for card in result.cards:
        chains, numbers = card.lines.chains, card.lines.chain_of_location
        frames = [next(filter(fits, chain), None) for chain in chains]
        has_it = np.array([frame is not None for frame in frames])[numbers]
        for location in np.flatnonzero(has_it & card.index.is_in_a_stack).tolist():
            function = card.names.functions[card.names.function_of_location[location]]
            if is_wanted(function) and (frame := frames[numbers[location]]):
                is_inlined = frame is not chains[numbers[location]][-1]
                found[function, frame, is_inlined] += int(card.index.self_samples[location])
    return found


def _in_lines(
    result: Result, named: Named, is_wanted: Callable[[Function], bool]
) -> SourceFrame | None:
    return next(
        (frame for (_, frame, _), _ in _places(result, named, is_wanted).most_common()), None
    )


def holder(result: Result, named: Named) -> Located | None:
    """Returns the hottest function that has the line, or into which the named one was inlined."""
    found = _places(result, named, lambda function: named.module in ("", function.module))
    if not found:
        return None
    function, frame, is_inlined = max(
        found, key=lambda key: (named.function in (key[0].name, key[1].function), found[key])
    )
    if not (is_inlined and frame.function):
        return Located(function, frame)
    others = len({each for each, _, _ in found}) - 1
    more = f", and into {others:,} more" if others else ""
    return Located(function, frame, f"{frame.function} was inlined into {function.name}{more}.")

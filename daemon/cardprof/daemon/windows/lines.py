"""Remembers source lines between windows and cards, since reading DWARF is most of their cost."""

import time

import numpy as np

from cardprof.results import names
from cardprof.results.found.folder import FoundFolder
from cardprof.results.index.index import Index
from cardprof.results.names import Lines, Names
from cardprof.symbols.model import SourceFrame
from cardprof.symbols.search.search import Search

_MOST_KNOWN = 100_000
_KEPT_S = 3600  # A debug file may have turned up by then.
_known: dict[tuple[object, ...], tuple[SourceFrame, ...]] = {}


def lines_of(index: Index, functions: Names, search: Search) -> Lines:
    if len(_known) > _MOST_KNOWN:
        _known.clear()
    scope = hash(repr(search.places.settings)), time.monotonic() // _KEPT_S
    keys = {}
    for location in np.flatnonzero(index.is_in_a_stack).tolist():
        module = index.modules[index.locations["module"][location]]
        function = functions.functions[functions.function_of_location[location]]
        if module.identity and not module.is_dynamic:
            offset = int(index.locations["offset"][location])
            keys[location] = scope, module.identity, offset, function.name
    hits = {at: chain for at, key in keys.items() if (chain := _known.get(key)) is not None}
    is_wanted = index.is_in_a_stack.copy()
    is_wanted[list(hits)] = False
    found = names.resolve_lines(
        index, functions, search, lambda _: None, FoundFolder(None), is_wanted
    )
    numbers = found.chain_of_location.copy()
    _known.update({keys[at]: found.chains[numbers[at]] for at in keys.keys() - hits.keys()})
    numbers[list(hits)] = len(found.chains) + np.arange(len(hits))
    return Lines(found.stamp, [*found.chains, *hits.values()], numbers.tobytes(), found.problems)

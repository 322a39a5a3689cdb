"""Fetches the stacks and the frames that a query's rows need.

Most are in many parts. So these read the newest parts first, and stop once they have them all.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa

from cardprof.results.trace.arrays import Array
from cardprof.store.parts import FRAMES, STACKS, Part
from cardprof.store.place import Place, StoreError

_AT_ONCE = 8


def stacks(place: Place, found: Sequence[Part], hashes: Array) -> Any:
    """Returns the stacks with these hashes, which are sorted, in their order."""
    is_lacking, tables = np.ones(len(hashes), bool), []
    for table in _read(place, found, STACKS, ["stack_hash", "frames"]):
        places = _places(hashes, table["stack_hash"])
        if (is_new := np.append(is_lacking, False)[places]).any():
            tables.append(table.filter(is_new))
            is_lacking[places[is_new]] = False
        if not is_lacking.any():
            return _in_order(place, tables, "stack_hash")
    raise _damaged(place)


def frames(place: Place, found: Sequence[Part], hashes: Array) -> Any:
    """Does the same for frames. One that any part has a name for gets that name."""
    ranks, tables = np.zeros(len(hashes) + 1, np.int8), []
    ranks[-1] = 2
    listed = _read(place, found, FRAMES, ["frame_hash", "reason"])
    for part, table in zip(found, listed, strict=True):
        places = _places(hashes, table["frame_hash"])
        new = 1 + table["reason"].is_null().to_numpy(zero_copy_only=False)
        if (is_better := new > ranks[places]).any():
            whole = place.read(part.name(FRAMES))
            if not whole["frame_hash"].equals(table["frame_hash"]):
                raise _damaged(place)
            tables.append(whole.filter(is_better))
            ranks[places[is_better]] = new[is_better]
        if ranks.min() == 2:
            break
    if not ranks.all():
        raise _damaged(place)
    return _in_order(place, tables[::-1], "frame_hash")


def _read(place: Place, found: Sequence[Part], table: str, columns: list[str]) -> Iterator[Any]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for first in range(0, len(found), _AT_ONCE):
            names = [part.name(table) for part in found[first : first + _AT_ONCE]]
            yield from pool.map(lambda name: place.read(name, columns), names)


def _places(wanted: Array, column: Any) -> Array:
    """Returns each value's place among the wanted ones, or their number if it is none of them."""
    places = np.searchsorted(wanted, values := column.to_numpy())
    return np.where(np.append(wanted, 0)[places] == values, places, len(wanted))


def _in_order(place: Place, tables: list[Any], key: str) -> Any:
    with place.trying("read"):
        joined = pa.concat_tables(tables)
        return joined.take(np.unique(joined[key].to_numpy(), return_index=True)[1])


def _damaged(place: Place) -> StoreError:
    return StoreError(f"the store {place.url} lacks stacks or frames that its samples refer to")

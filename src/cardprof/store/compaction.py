"""Joins the small parts of a store into larger ones, which queries read far more quickly."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from cardprof.store import frames, leases, parts, schema
from cardprof.store.parts import FRAMES, SAMPLES, SESSIONS, STACKS, TABLES, Part
from cardprof.store.place import Place, StoreError, distrusting_rows
from cardprof.store.times import now_ms

_MOST_PARTS = 2000  # Of one run, which is held in memory.


def compact(place: Place, found: list[Part], period_ms: int) -> None:
    """Joins the consecutive windows of each period that is over. It stops for any reader.

    A part that cannot be read keeps only its own period from being joined.
    """
    kept, failure = parts.current(found), None
    _remove(place, set(found) - set(kept))
    for run in _runs(kept, period_ms):
        if len(run) > 1 and (run[0].start_ms // period_ms + 1) * period_ms <= now_ms():
            if leases.is_any_held(place):
                break
            try:
                _join(place, run)
                _remove(place, run)
            except StoreError as error:
                failure = error
    if failure:
        raise failure


def _runs(ordered: list[Part], period_ms: int) -> Iterator[list[Part]]:
    run: list[Part] = []
    for part in ordered:
        if run and (
            (*part[:3], part.start_ms // period_ms)
            != (*run[-1][:2], run[-1].last + 1, run[-1].start_ms // period_ms)
            or len(run) >= _MOST_PARTS
        ):
            yield run
            run = []
        run.append(part)
    yield run


def _remove(place: Place, replaced: Iterable[Part]) -> None:
    if (replaced := list(replaced)) and not leases.is_any_held(place):
        for part in replaced:
            for table in TABLES:  # If this is interrupted, the next listing still shows the part.
                place.delete(part.name(table))


def _join(place: Place, run: list[Part]) -> None:
    def together(table: str, key: str = "") -> Any:
        """With a key, it keeps one row for each of its values."""
        found: list[Any] = []
        seen = np.empty(0, np.int64)
        for part in reversed(run) if key else run:
            found.append(place.read(part.name(table)))
            if key:
                values = found[-1][key].to_numpy()
                found[-1] = found[-1].filter(is_new := ~np.isin(values, seen))
                seen = np.append(seen, values[is_new])
        return schema.table_of(table, frames.columns_of(pa.concat_tables(found)))

    whole = run[0]._replace(last=run[-1].last, end_ms=run[-1].end_ms)
    with distrusting_rows(f"the store {place.url}"), place.trying("compact"):
        samples, stacks = together(SAMPLES), together(STACKS, "stack_hash")
        numbers = pa.array((whole.first << 32) + np.arange(len(stacks)))
        places = compute.index_in(samples["stack_hash"], stacks["stack_hash"])
        renumbered = (
            schema.table_of(table, frames.columns_of(old) | {"stack": new})
            for table, old, new in (
                (SAMPLES, samples, numbers.take(places)),
                (STACKS, stacks, numbers),
            )
        )
        tables = {FRAMES: together(FRAMES, "frame_hash"), SESSIONS: together(SESSIONS)}
        tables |= frames.with_names(*renumbered, tables[FRAMES])  # type: ignore[call-arg]
    for table in TABLES:
        place.write(whole.name(table), schema.as_file(tables[table]))

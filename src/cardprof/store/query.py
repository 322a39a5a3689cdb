"""Asks a store for the windows of some time and labels, added up. Both engines run this SQL."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from cardprof.common.errors import CardprofError
from cardprof.common.labels import LABEL_KEYS
from cardprof.results.trace import device_time
from cardprof.store import engines, frames, leases, lookups, parts
from cardprof.store.engines import Engine
from cardprof.store.gaps import Gap, Known, gaps_of
from cardprof.store.parts import SAMPLES, SESSIONS, Part
from cardprof.store.place import Place, StoreError, distrusting_rows
from cardprof.store.times import LATEST_MS, spelt

THREAD_KEYS = ("process", "pid", "thread", "tid", *LABEL_KEYS)
MOST_ROWS = 10_000_000
_ROWS_WITH_TIMES = 1_000_000  # If the windows have more, they are added up too.
_TRIES = 4
# Going by its middle, a window is in exactly one of two times that adjoin.
_IS_CHOSEN = (
    "window_start_ms + window_end_ms >= :twice_since AND window_start_ms + window_end_ms < "
    ":twice_until"
)
_TOTAL = "CAST(coalesce(sum({0}), 0) AS BIGINT) AS {0}"
_SESSIONS = f"""
SELECT card, session, event, notes, header, {_IS_CHOSEN} AS is_chosen,
  count(DISTINCT window_number) AS windows, max(window_number) AS last_number,
  min(window_start_ms) AS start_ms, max(window_end_ms) AS end_ms, min(created) AS created,
  max_by(is_last, window_number) AS is_last,
  max_by(coalesce(cut_short, ''), window_number) AS cut_short,
  max(coalesce(failure, '')) AS failure, min(window_number) AS first_number,
  max(window_end_ms - window_start_ms) AS longest_ms,
  CAST(sum(window_end_ms - window_start_ms) AS BIGINT) AS recorded_ms,
  count(lost) = count(*) AS is_lost_known, count(counted) = count(*) AS is_counted,
  {", ".join(map(_TOTAL.format, ("samples", "lost_at_least", "counted", "sample_rows")))}
FROM parts WHERE {{}} GROUP BY 1, 2, 3, 4, 5, 6
"""
_SUMS = f"""
SELECT card, event, stack_hash, {", ".join(THREAD_KEYS)},
  min(window_start_ms) AS start_ms, sum(period_squares) AS squares,
  {", ".join(map(_TOTAL.format, ("samples", "period")))}
FROM parts WHERE {_IS_CHOSEN}
GROUP BY card, event, stack_hash, {", ".join(THREAD_KEYS)}{{}} LIMIT {MOST_ROWS + 1}
"""


@dataclass(frozen=True)
class Query:
    """A window must have one of the given values for each key of `labels`."""

    labels: Sequence[tuple[str, str]] = ()
    since_ms: int = 0
    until_ms: int = LATEST_MS
    cards: Sequence[str] = ()
    session: str = ""
    engine: str = "duckdb"


@dataclass
class OfCard:
    """What an answer has of one card."""

    sessions: list[dict[str, Any]] = field(default_factory=list)  # The chosen rows of _SESSIONS.
    gaps: list[Gap] = field(default_factory=list)

    @property
    def windows(self) -> int:
        """Every window of a session has a row for each sampled event."""
        counts: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
        for row in self.sessions:
            counts[row["session"]][row["event"]] += row["windows"]
        return sum(max(of_events.values()) for of_events in counts.values())

    def as_row(self) -> dict[str, Any]:
        """Returns the card's row in the table of `cardprof query`."""
        sampled = [row for row in self.sessions if row["event"] != device_time.EVENT]
        is_known = all(row["is_lost_known"] for row in sampled if row["event"])
        return {
            "start": spelt(min(row["start_ms"] for row in sampled)) if sampled else None,
            "end": spelt(max(row["end_ms"] for row in sampled)) if sampled else None,
            "windows": self.windows,
            "samples": sum(row["samples"] for row in sampled),
            "lost": sum(row["lost_at_least"] for row in sampled) if is_known else None,
            "gaps": len(self.gaps),
            "missing": [gap.as_row() for gap in self.gaps],
        }

    @property
    def notes(self) -> list[str]:
        listed = (json.loads(each) for each in dict.fromkeys(r["notes"] for r in self.sessions))
        return list(dict.fromkeys(str(note) for notes in listed for note in notes))


@dataclass
class Answer:
    cards: dict[str, OfCard]
    query: Query
    start_ms: int
    has_times: bool = True  # Whether the windows are kept apart.
    sums: Any = None  # These are Arrow tables, unless there are no samples at all.
    stacks: Any = None  # In the order of their hashes, like the next.
    frames: Any = None


def ask(place: Place, query: Query, progress: Callable[[str], None]) -> Answer:
    """A reader without a lease may find a file gone. It then starts again."""
    if not (found := parts.listed(place)):
        raise CardprofError(
            f"{place.url} has no windows; `cardprof record --store` writes them, and `export` none"
        )
    with leases.held(place), closing(engines.opened(query.engine, place)) as engine:
        for _ in range(_TRIES - 1):
            try:
                return _ask(place, engine, query, parts.current(found), progress)
            except StoreError:
                found = parts.listed(place)
        return _ask(place, engine, query, parts.current(found), progress)


@distrusting_rows("the store")
def _ask(
    place: Place, engine: Engine, query: Query, every: list[Part], progress: Callable[[str], None]
) -> Answer:
    progress("choosing the windows")
    times = {"twice_since": 2 * query.since_ms, "twice_until": 2 * query.until_ms}
    cards = _cards(engine, query, every, times)
    if not (rows := [row for card in cards.values() for row in card.sessions]):
        raise CardprofError(_why_nothing(place, every, cards))
    answer = Answer(cards, query, min(row["start_ms"] for row in rows))
    if not (size := sum(row["sample_rows"] for row in rows)):
        return answer
    answer.has_times = size <= _ROWS_WITH_TIMES
    sessions = {(row["card"], row["session"]) for row in rows}
    chosen = [part for part in every if part[:2] in sessions and _overlaps(part, query)]
    chosen.sort(key=lambda part: -part.end_ms)

    progress("adding up the samples")
    sql = _SUMS.format(", window_start_ms" if answer.has_times else "")
    sums: list[Any] = []
    for batch in _batches(chosen, engine.cards_at_once):
        sums.append(engine.run(sql, SAMPLES, [part.name(SAMPLES) for part in batch], times))
        if sum(map(len, sums)) > MOST_ROWS:
            raise CardprofError(
                f"the answer has over {MOST_ROWS:,} distinct threads and stacks; choose less with "
                "--since, --until, --label or --card"
            )
    answer.sums = pa.concat_tables(sums)
    progress("reading the stacks")
    answer.stacks = lookups.stacks(place, chosen, _distinct(answer.sums["stack_hash"]))
    answer.frames = lookups.frames(place, chosen, _distinct(frames.listed(answer.stacks)[0]))
    return answer


def _batches(chosen: list[Part], cards_at_once: int | None) -> Iterable[list[Part]]:
    """Splits the parts by card. No sum spans two cards, so each batch can be added up alone."""
    places = {card: n for n, card in enumerate(sorted({part.card for part in chosen}))}
    batches: dict[int, list[Part]] = defaultdict(list)
    for part in chosen:
        batches[places[part.card] // (cards_at_once or len(places))].append(part)
    return batches.values()


def _distinct(hashes: Any) -> Any:
    """Returns what np.unique does, more quickly."""
    return np.sort(compute.unique(hashes).to_numpy())


def _overlaps(span: Part, query: Query) -> bool:
    return span.end_ms >= query.since_ms and span.start_ms < query.until_ms


def _cards(
    engine: Engine, query: Query, every: list[Part], times: dict[str, int]
) -> dict[str, OfCard]:
    """Reads the table `sessions`. A gap may begin before the time that is asked for."""
    of_cards = {
        card: list(found)
        for card, found in itertools.groupby(every, lambda part: part.card)
        if card in (query.cards or [card])
    }
    names = []
    for found in of_cards.values():
        found = [part for part in found if part.session == (query.session or part.session)]
        earlier = [part for part in found if part.end_ms < query.since_ms]
        read = [part for part in found if _overlaps(part, query)]
        read += sorted(earlier, key=lambda part: part.end_ms)[-1:]
        names += [part.name(SESSIONS) for part in read]
    if not names:
        return {}
    condition, parameters = _of_labels(query.labels)
    rows = engine.run(_SESSIONS.format(condition), SESSIONS, names, times | parameters)
    rows = rows.set_column(
        rows.column_names.index("created"), "created", rows["created"].cast("int64")
    )
    cards: dict[str, OfCard] = defaultdict(OfCard)
    known: dict[str, dict[str, Known]] = defaultdict(dict)
    order = [(name, "ascending") for name in ("card", "end_ms", "last_number", "event", "notes")]
    for row in rows.sort_by(order).to_pylist():
        facts = row["last_number"], row["created"] // 1000, row["is_last"], row["cut_short"]
        known[row["card"]][row["session"]] = Known(*facts)
        if row["is_chosen"]:
            cards[row["card"]].sessions.append(row)
    for card, sessions in known.items():
        for gap in sorted(gaps_of(of_cards[card], sessions), key=lambda gap: gap[:2]):
            if gap.end_ms > query.since_ms and gap.start_ms < query.until_ms:
                cards[card].gaps.append(gap)
    return dict(sorted(cards.items()))


def _of_labels(labels: Sequence[tuple[str, str]]) -> tuple[str, dict[str, Any]]:
    """Returns the condition on the labels, which has only the names of its parameters."""
    choices: dict[str, list[str]] = defaultdict(list)
    parameters: dict[str, Any] = {}
    for number, (key, value) in enumerate(labels):
        parameters |= {f"key{number}": key, f"value{number}": value}
        choices[key].append(f"labels[(:key{number})] = :value{number}")
    conditions = (f"({' OR '.join(each)})" for each in choices.values())
    return " AND ".join(conditions) or "true", parameters


def _why_nothing(place: Place, every: list[Part], cards: dict[str, OfCard]) -> str:
    first_ms, end_ms = min(p.start_ms for p in every), max(p.end_ms for p in every)
    gaps = [f". On {name}, {gap}" for name, card in cards.items() for gap in card.gaps]
    return (
        f"no window has these labels, cards and times; {place.url} has windows from "
        f"{spelt(first_ms)} to {spelt(end_ms)}{''.join(gaps[:1])}"
    )

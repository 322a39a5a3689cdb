"""Says what the answer to a query lacks on one card, in sentences and in figures."""

from collections import defaultdict
from collections.abc import Iterator

from cardprof.common.text import counted
from cardprof.proto.raw_pb2 import Header, Sums
from cardprof.results.trace import device_time
from cardprof.store.query import OfCard, Query
from cardprof.store.times import LATEST_MS, now_ms

_MOST_GAPS, _MOST_NOTES = 20, 20
_LONGEST_LAG_MS = 60_000  # By how much, beyond two windows, a running session may be behind.


def total(card: OfCard, event: str, column: str) -> int:
    return sum(row[column] for row in card.sessions if row["event"] == event)


def why_empty(card: OfCard) -> str:
    """Returns why a card has no window at all in the answer, if that is so."""
    return "" if card.sessions else "; ".join(map(str, card.gaps[:_MOST_GAPS]))


def of_card(card: OfCard, header: Header, has_times: bool) -> list[str]:
    failures = dict.fromkeys(row["failure"] for row in card.sessions if row["failure"])
    clauses = [*map(str, card.gaps[:_MOST_GAPS]), *list(failures)[:_MOST_NOTES]]
    notes = [f"{text[0].upper()}{text[1:]}." for text in clauses]
    if (more := len(card.gaps) - _MOST_GAPS) > 0:
        notes.append(f"There are {counted(more, 'more gap')}, which a shorter query lists.")
    notes += _uncounted_losses(card, header)
    notes += card.notes[:_MOST_NOTES]
    if (more := len(card.notes) - _MOST_NOTES) > 0:
        notes.append(f"Windows have {counted(more, 'more note')}, which a shorter query shows.")
    unit = "each window" if has_times else "all windows"
    notes.append(
        f"A store has sums, so the samples and the device time of {unit} are shown at one instant."
    )
    return notes


def _uncounted_losses(card: OfCard, header: Header) -> Iterator[str]:
    for event in header.events:
        lost = total(card, event.name, "lost_at_least")
        if lost and not _holds(card, event.name, "is_lost_known"):
            yield f"At least {counted(lost, 'sample')} of {event.name} could not be kept."


def _holds(card: OfCard, event: str, column: str) -> bool:
    return all(row[column] for row in card.sessions if row["event"] == event)


def windows_of(card: OfCard, header: Header, query: Query) -> Sums.Windows:
    """Returns the figures by which `diff --fail-above` judges whether the answer is whole."""
    windows = Sums.Windows(failure=max(row["failure"] for row in card.sessions))
    by_session = defaultdict(list)
    for row in card.sessions:
        by_session[row["session"]].append(row)
    for rows in by_session.values():
        by_event: dict[str, int] = defaultdict(int)
        for row in rows:
            by_event[row["event"]] += row["recorded_ms"]
        windows.recorded_ms += max(by_event.values())
        is_whole = any(r["is_last"] for r in rows) and not min(r["first_number"] for r in rows)
        is_launched = Header.FromString(rows[0]["header"]).target == Header.LAUNCH
        windows.is_part |= not (is_whole and is_launched)
    lag_ms = _LONGEST_LAG_MS + 2 * max(row["longest_ms"] for row in card.sessions)
    for gap in card.gaps:
        if gap.may_be_running and now_ms() < gap.start_ms + lag_ms:
            continue
        if (end_ms := min(gap.end_ms, query.until_ms)) == LATEST_MS:
            windows.ends_early = True
        else:
            windows.missing_ms += max(end_ms - max(gap.start_ms, query.since_ms), 0)
    if _holds(card, device_time.EVENT, "is_lost_known"):
        windows.lost_commands = total(card, device_time.EVENT, "lost_at_least")
    for name in (event.name for event in header.events):
        is_counted = _holds(card, name, "is_counted")
        windows.counted.append(max(total(card, name, "counted"), 0) if is_counted else 0)
    return windows

"""Says what the answer to a query lacks on one card."""

from collections.abc import Iterator, Mapping

from cardprof.analysis.table import percent
from cardprof.common.perf_abi import Attributes, Flag
from cardprof.common.text import counted
from cardprof.proto.raw_pb2 import Header
from cardprof.store.query import OfCard

_MOST_GAPS, _MOST_NOTES = 20, 20
_LEAST_SHORTFALL, _FEWEST_SAMPLES = 0.1, 50


def total(card: OfCard, event: str, column: str) -> int:
    return sum(row[column] for row in card.sessions if row["event"] == event)


def why_empty(card: OfCard) -> str:
    """Returns why a card has no window at all in the answer, if that is so."""
    return "" if card.sessions else "; ".join(map(str, card.gaps[:_MOST_GAPS]))


def of_card(card: OfCard, header: Header, weights: Mapping[str, int], has_times: bool) -> list[str]:
    """`weights` has the sum of each event's periods."""
    notes = [f"{text[0].upper()}{text[1:]}." for text in map(str, card.gaps[:_MOST_GAPS])]
    if (more := len(card.gaps) - _MOST_GAPS) > 0:
        notes.append(f"There are {counted(more, 'more gap')}, which a shorter query lists.")
    notes += _of_events(card, header, weights)
    notes += card.notes[:_MOST_NOTES]
    if (more := len(card.notes) - _MOST_NOTES) > 0:
        notes.append(f"Windows have {counted(more, 'more note')}, which a shorter query shows.")
    unit = "each window" if has_times else "all windows"
    notes.append(
        f"A store has sums, so the samples and the device time of {unit} are shown at one instant."
    )
    return notes


def _of_events(card: OfCard, header: Header, weights: Mapping[str, int]) -> Iterator[str]:
    for event in header.events:
        rows = [row for row in card.sessions if row["event"] == event.name]
        samples, lost = (total(card, event.name, name) for name in ("samples", "lost_at_least"))
        if lost and not all(row["is_lost_known"] for row in rows):
            yield f"At least {counted(lost, 'sample')} of {event.name} could not be kept."
        if not all(row["is_counted"] for row in rows):
            continue
        attributes = Attributes.parse(event.attributes)
        whole, weight = total(card, event.name, "counted"), weights.get(event.name, 0)
        period = weight / samples if samples else 1e9 / max(attributes.period_or_frequency, 1)
        missing = whole - weight - lost * period
        if missing >= max(_LEAST_SHORTFALL * whole, _FEWEST_SAMPLES * period):
            in_linux = ", and time in Linux" if attributes.flags & Flag.EXCLUDE_KERNEL else ""
            yield (
                f"{percent(missing / whole)} of what {event.name} counted is in no sample. That "
                f"is the last, unfinished period of each thread that ended{in_linux}."
            )

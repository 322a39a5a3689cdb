"""Notes for a table of a derived event: what its shares are of, and what its stacks lack."""

from cardprof.analysis.notes.wording import quoted_path, some
from cardprof.analysis.profile.gaps import gaps
from cardprof.analysis.select.selection import Selected
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.result import Result

_LEAST_EXPLAINED_SHARE = 0.01


def time_of(selected: Selected) -> str:
    """Returns the selected rows' time as text."""
    weight_ns = selected.weight if selected.count else 0
    return f"{weight_ns / 1e9:,.3f} s" if weight_ns >= 1e9 else f"{weight_ns / 1e6:.3f} ms"


def amount(selected: Selected) -> str:
    """Returns a phrase such as "1.250 s of device-time, in 30 commands"."""
    assert selected.derived
    rows = counted(selected.count, selected.derived.noun)
    return f"{time_of(selected)} of {selected.event}, in {rows}"


def of_event(selected: Selected) -> list[str]:
    """Returns what the event's producer has to say of it, on any of the selected cards."""
    events = (event for samples in selected.cards for event in samples.card.index.summary.derived)
    notes = (note for event in events if event.name == selected.event for note in event.notes)
    return list(dict.fromkeys(notes))


def gap_notes(result: Result, selected: Selected) -> list[str]:
    """Returns the notes on missing frames and names."""
    found = gaps(selected)
    why_command = f"`cardprof why {quoted_path(result)} --event {selected.event}`"
    marks = {why: gap.share for why, gap in found.items() if gap.is_mark}
    notes = [
        f"{percent(share)} of the time is under {why.module} ({why.reason})."
        for why, share in marks.items()
        if share >= _LEAST_EXPLAINED_SHARE
    ]
    if rare := dict.fromkeys(w.module for w, s in marks.items() if s < _LEAST_EXPLAINED_SHARE):
        notes.append(
            f"Under {_LEAST_EXPLAINED_SHARE:.0%} each is in {some(list(rare))}. "
            f"{why_command} explains these."
        )
    if unnamed := list(dict.fromkeys(why.module for why, gap in found.items() if not gap.is_mark)):
        notes.append(f"Some frames in {some(unnamed)} have no name. {why_command} says why.")
    return notes

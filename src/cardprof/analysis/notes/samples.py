"""Notes for a table of samples: what its shares are of, and what its stacks and names lack."""

from collections.abc import Iterator, Sequence

from cardprof.analysis.notes.losses import lost_samples
from cardprof.analysis.notes.names import missing_line_notes, naming_note
from cardprof.analysis.notes.python_frames import missing_python_frames
from cardprof.analysis.notes.wording import for_each_card, was_or_were
from cardprof.analysis.profile import derived_notes
from cardprof.analysis.profile.unnamed import unnamed
from cardprof.analysis.select.keys import USER_LINE
from cardprof.analysis.select.selection import Selected, Selection, event_names
from cardprof.analysis.sums.sums import sums
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.result import Card, Result


def noun_of(selected: Selected) -> str:
    """Returns what one of the selected rows is called, such as "sample"."""
    return selected.derived.noun if selected.derived else "sample"


_USER_LINE = (
    "Your line is the innermost frame of a stack that is not in an installed package, the standard "
    "library or a system library. A stack that has none gets its innermost line of a package, "
    "unless some of its Python frames are unknown."
)
_CUT_STACK_HINTS = {  # By the call graph.
    "sparse": "the usual causes are a stack of over 64 KB, a missing binary, code without unwind "
    "tables (such as a JIT's), a switch to another stack (as by coroutines and Go's runtime), a "
    "sample during an exec, and an event too frequent for copies of the stack",
    "fp": "they follow frame pointers, which the default call graph does without, unless the "
    "card's agent is older than this host or the rate is too high",
    "dwarf": "a larger --stack-bytes, or the missing binaries, would lengthen them",
}


def sample_notes(
    result: Result, selection: Selection, selected: Selected, keys: Sequence[str]
) -> list[str]:
    """Returns the notes for a table of the selected samples, grouped by `keys`."""
    notes = list(selected.notes)
    others = [name for name in event_names(result) if name != selected.event]
    scope = "Shares are of the selected" if selection.is_partial else "Shares are of all"
    choice = f" --event chooses {', '.join(others)}." if others else ""
    if USER_LINE in keys:
        notes.append(_USER_LINE)
    if selected.derived:
        notes += [
            f"{scope} {derived_notes.amount(selected)}.{choice}",
            *derived_notes.of_event(selected),
        ]
        if selected.count and list(keys) == ["function"]:
            notes.append(f"--group-by {USER_LINE} gives the lines of your code that caused it.")
        if selection.inline or "line" in keys:
            by_module = (sums(samples, ["module"], totals=True) for samples in selected.cards)
            modules = {values[0] for summed in by_module for values, *_ in summed.entries()}
            notes += missing_line_notes(result, modules)
        return notes + derived_notes.gap_notes(result, selected)
    notes.append(
        f"{scope} {counted(selected.count, 'sample')} of {selected.event}.{choice}"
        if selected.count or selection.is_partial
        else _why_no_samples(result, selected.event)
    )
    if not selected.is_gpu:
        scope = "In the whole recording: " if selection.is_partial else ""
        if any(card.index.summary.paused for card in result.cards):
            scope = "In the whole recording, with the times that are left out: "
        notes += [scope + note for note in cut_stack_notes(result, selected.event)]
    if selection.inline or "line" in keys:
        notes += missing_line_notes(result)
    if selected.count:
        notes += missing_python_frames(selected)
        notes.append(naming_note(result, sum(share for _, share in unnamed(selected).values())))
    return notes


def _is_all_paused(card: Card) -> bool:
    summary = card.index.summary
    return summary.paused == [(0, summary.duration_ns)]


def _why_no_samples(result: Result, event: str) -> str:
    sampled = [
        (card, number, summary)
        for card in result.cards
        for number, summary in enumerate(card.index.summary.events)
        if summary.name == event
    ]
    if not sampled:
        return "There are no samples: nothing was recorded."
    if any(summary.samples or _is_all_paused(card) for card, _, summary in sampled):
        return "There are no samples outside the pauses."
    if any(lost_samples(card, number)[1] for card, number, _ in sampled):
        return "There are no samples: all were lost."
    if any(card.entry.problem or card.index.summary.cut_short for card, _, _ in sampled):
        return "There are no samples: none arrived before the session was cut short."
    if any(card.index.summary.detached for card, _, _ in sampled):
        return "There are no samples."
    first = sampled[0][2]
    is_cpu_time = first.is_time or "cycles" in event
    cause = "too little CPU time was used" if is_cpu_time else f"{event} happened too seldom"
    fix = "lower -c" if first.period else "raise -F"
    return f"There are no samples: {cause}. Record for longer, or {fix}."


def cut_stack_notes(result: Result, event: str = "") -> list[str]:
    """Returns how many of an event's stacks were cut, or of all events' if it was not sampled."""
    return for_each_card(result, lambda card: _cut_stacks(card, event))


def _cut_stacks(card: Card, name: str) -> Iterator[str]:
    summary = card.index.summary
    events = [event for event in summary.events if event.name == name] or [
        event for event in summary.events if not (event.is_gpu or event.is_waits)
    ]
    if not (cut := sum(event.cut_stacks for event in events)):
        return
    hint = _CUT_STACK_HINTS.get(summary.call_graph, "")
    if summary.target == "import" and summary.call_graph == "fp":
        hint = "perf's --call-graph dwarf needs no frame pointers"
    stacks = sum(event.samples for event in events)
    yield (
        f"{counted(cut, 'stack')} ({percent(cut / stacks)}) {was_or_were(cut)} cut, so some "
        f"callers' totals are too low; {hint}."
    )

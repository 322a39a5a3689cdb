"""The sentences that go with tables: what was left out, lost or not named."""

import shlex
import signal
from collections.abc import Collection, Iterator, Sequence

from cardprof.analysis.notes import card_context, coverage
from cardprof.analysis.profile.unnamed import unnamed
from cardprof.analysis.select.selection import Selected, Selection, event_names
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.result import Card, Result
from cardprof.results.trace.arrays import within
from cardprof.symbols.model import GPU_CODE

_MOST_NAMES = 5


def _were(count: int) -> str:
    return "was" if count == 1 else "were"


def some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + " and others" * (len(names) > _MOST_NAMES)


def quoted_path(result: Result) -> str:
    return shlex.quote(str(result.folder.archive or result.folder.path))


def on_table(
    result: Result, selection: Selection, selected: Selected, keys: Sequence[str]
) -> list[str]:
    notes = list(selected.notes)
    others = [name for name in event_names(result) if name != selected.event]
    scope = "Shares are of the selected" if selection.is_partial else "Shares are of all"
    notes.append(
        f"{scope} {counted(selected.count, 'sample')} of {selected.event}."
        + (f" --event chooses {', '.join(others)}." if others else "")
        if selected.count or selection.is_partial
        else _why_no_samples(result, selected.event)
    )
    notes += on_losses(result) + on_stacks(result) * (not selected.is_gpu)
    if selection.inline or "line" in keys:
        notes += _on_lines(result)
    share = sum(share for _, share in unnamed(selected).values())
    if share:
        notes.append(
            f"{percent(share)} of the samples have no name. `cardprof why {quoted_path(result)}` "
            "says why."
        )
    elif selected.count:
        notes.append("Every sample has a name.")
    return notes


def _why_no_samples(result: Result, event: str) -> str:
    own = [
        (card, number, summary)
        for card in result.cards
        for number, summary in enumerate(card.index.summary.events)
        if summary.name == event
    ]
    if not own:
        return "There are no samples: nothing was recorded."
    if any(summary.samples for _, _, summary in own):
        return "There are no samples outside the pauses."
    if any(lost_samples(card, number)[1] for card, number, _ in own):
        return "There are no samples: all were lost."
    if any(card.entry.problem or card.index.summary.cut_short for card, _, _ in own):
        return "There are no samples: none arrived before the session was cut short."
    if any(card.index.summary.detached for card, _, _ in own):
        return "There are no samples."
    first = own[0][2]
    is_cpu_time = first.is_time or "cycles" in event
    cause = "too little CPU time was used" if is_cpu_time else f"{event} happened too seldom"
    fix = "lower -c" if first.period else "raise -F"
    return f"There are no samples: {cause}. Record for longer, or {fix}."


def _each_card(result: Result, sentences: dict[str, list[str]]) -> list[str]:
    prefix = len(result.cards) > 1
    return [
        f"{name}: {text}" if prefix else text for name, own in sentences.items() for text in own
    ]


def on_recording(result: Result) -> list[str]:
    """How each program ended, and what the agent had to say."""
    return _each_card(
        result,
        {
            c.entry.name: [
                *_ending(c),
                *c.index.summary.notes,
                *card_context.disturbances(c.index.summary),
            ]
            for c in result.cards
        },
    )


def _ending(card: Card) -> Iterator[str]:
    summary = card.index.summary
    if summary.stopped_by:
        yield f"The session was ended by {summary.stopped_by}."
    if summary.paused:
        columns = card.index.columns
        count = int(columns["count"][within(summary.paused, columns["time"])].sum())
        yield f"What came during pauses is left out, with {counted(count, 'sample')}."
    if summary.left_running:
        yield (
            f"The session ended with the program, which left {some(summary.left_running)} "
            "running. To see the rest, make it wait for its children."
        )
    if summary.signal:
        names = {member.value: member.name for member in signal.Signals}
        name = f" ({names[summary.signal]})" if summary.signal in names else ""
        yield f"The program was killed by signal {summary.signal}{name}."
    elif summary.exit_code:
        yield f"The program exited with status {summary.exit_code}."


def on_losses(result: Result) -> list[str]:
    return _each_card(result, {card.entry.name: list(_losses(card)) for card in result.cards})


def lost_samples(card: Card, number: int) -> tuple[int | None, int]:
    """The count if it is known, and a lower bound."""
    if number < len(card.entry.lost):
        return card.entry.lost[number], card.entry.lost[number]
    event = card.index.summary.events[number]
    return event.lost, event.lost_at_least


def _losses(card: Card) -> Iterator[str]:
    summary = card.index.summary
    if cause := card.entry.problem or summary.cut_short:
        yield (
            f"The session was cut short: {cause}."
            if summary.events
            else f"Nothing was recorded: {cause}."
        )
    for number, event in enumerate(summary.events):
        exact, at_least = lost_samples(card, number)
        if at_least:
            amount = f"{'At least ' * (exact is None)}{counted(at_least, 'sample')}"
            share = percent(at_least / (at_least + event.samples))
            yield f"{amount} of {event.name} ({share}) {_were(at_least)} lost." + (
                ""
                if cause or event.is_gpu
                else f" A {'longer period' if event.period else 'lower -F'} loses fewer."
            )
        if not (cause or summary.throttles or summary.target == "all"):  # That counts idle time.
            yield from coverage.shortfall(event, at_least, summary.task_count)
    if summary.detached:
        yield (
            f"Linux sampled nothing of {some(summary.detached)}, nor of any child. It stops at a "
            "program that is set-user-ID or set-group-ID, has file capabilities, or cannot be "
            "read. Run a plain copy, or use --all."
        )
    yield from coverage.multiplexing(summary)
    if summary.lost_switches:
        yield (
            f"{counted(summary.lost_switches, 'context switch record')} were lost, so busy time "
            "is too low."
        )
    if summary.lost_of_unknown_event and any(event.lost is None for event in summary.events):
        yield f"{counted(summary.lost_of_unknown_event, 'record')} of no known event were lost."
    if summary.lost_side_band:
        yield (
            f"{counted(summary.lost_side_band, 'mapping or task record')} were lost, so some "
            "names may be missing or wrong."
        )
    if summary.malformed:
        yield f"{counted(summary.malformed, 'damaged record')} could not be read."
    if summary.throttles:
        yield f"Linux throttled sampling {counted(summary.throttles, 'time')}. Use a lower -F."


def on_stacks(result: Result) -> list[str]:
    sentences = {}
    for card in result.cards:
        summary = card.index.summary
        if summary.cut_stacks:
            hint = "--call-graph dwarf needs no frame pointers"
            if summary.call_graph == "dwarf":
                hint = "a larger --stack-bytes, or the missing binaries, would lengthen them"
            stacks = sum(event.samples for event in summary.events if not event.is_gpu)
            amount = (
                f"{counted(summary.cut_stacks, 'stack')} ({percent(summary.cut_stacks / stacks)})"
            )
            sentences[card.entry.name] = [
                f"{amount} {_were(summary.cut_stacks)} cut, so outer callers' totals are too low; "
                f"{hint}."
            ]
    return _each_card(result, sentences)


def on_rejections(result: Result, except_paths: Collection[str] = ()) -> list[str]:
    rejected = dict.fromkeys(pair for card in result.cards for pair in card.names.rejected)
    return [
        f"For {module}, {tried.path} was rejected: {tried.verdict}."
        for module, tried in rejected
        if tried.path not in except_paths
    ]


def _on_lines(result: Result) -> list[str]:
    by_problem: dict[str, list[str]] = {}
    for card in result.cards:
        for module, problem in card.lines.problems.items():
            by_problem.setdefault(problem, []).append(module)
    return [
        f"No lines for {some(modules)}: {problem}."
        + " Compile with -g, or give `cardprof resolve` the debug files." * (modules != [GPU_CODE])
        for problem, modules in by_problem.items()
    ]

"""Folded stacks, as flame graph tools read them: `outer;inner SAMPLES`, one stack a line.

A derived event, such as device-time, has nanoseconds in the place of SAMPLES.
"""

from pathlib import Path

from cardprof.analysis.profile.frames import frames_of, paths
from cardprof.analysis.select.selection import Selection, select
from cardprof.analysis.sums.stacks import fold
from cardprof.common.text import printable
from cardprof.formats import output
from cardprof.results.result import Result

# The share of the weight that counts may misplace before a note says so.
_TOLERATED_ERROR = 0.01


def _escaped(name: str) -> str:
    """Returns a name with its semicolons escaped, since the format has no quoting."""
    return printable(name).replace(";", r"\x3b").strip() or "?"


def write(result: Result, selection: Selection, path: Path) -> list[str]:
    selected, misweighed = select(result, selection), 0.0
    shown = output.shown_names(result, selection)
    with output.created(path) as file:
        for samples in selected.cards:
            folded = fold(samples, ["function"], selection.inline)
            names = [_escaped(frame.name_in(shown)) for frame in frames_of(folded.labels)]
            root = f"{_escaped(samples.card.entry.name)};" if len(result.cards) > 1 else ""
            amounts = folded.weights if selected.derived else folded.counts
            for stack, amount in zip(paths(folded.tree, folded.leaves), amounts, strict=True):
                file.write(f"{root}{';'.join([names[n] for n in stack])} {amount:.0f}\n".encode())
            errors = folded.weights / selected.weight - folded.counts / max(selected.count, 1)
            misweighed += float(abs(errors).sum()) / 2
    notes = output.notes_on(result, selection, selected)
    if misweighed > _TOLERATED_ERROR and not selected.derived:
        notes.append(
            f"These are counts of samples whose periods differ, so shares may be {misweighed:.0%} "
            "off those of `report`. pprof and speedscope keep the periods."
        )
    return notes

"""What the exports share: their file, and the sentences about what went into it."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO

from cardprof.analysis.notes.recording import recording_notes
from cardprof.analysis.profile import derived_notes
from cardprof.analysis.select.selection import Selected, Selection, event_names
from cardprof.common.atomic import replacing
from cardprof.common.errors import CardprofError
from cardprof.common.private import open_private
from cardprof.common.text import counted
from cardprof.formats.short_table import names_in
from cardprof.results.result import Result
from cardprof.symbols.naming.short_names import shortened

STANDARD_OUTPUT = Path("-")


def created(path: Path) -> AbstractContextManager[BinaryIO]:
    """Opens an export's file for writing. An earlier file stays until the new one is complete."""
    if path == STANDARD_OUTPUT:
        return nullcontext(sys.stdout.buffer)
    if path.is_dir():
        raise CardprofError(f"{path} is a folder; give -o the name of a file")
    if path.is_symlink() or (path.exists() and not path.is_file()):  # Such as /dev/stdout.
        return open_private(path, "wb")
    return replacing(path)


def shown_names(result: Result, selection: Selection) -> dict[str, str]:
    """Returns, by full name, what an export calls a function or a kernel instead."""
    return shortened(names_in(result)) if selection.short_names else {}


def is_time(selected: Selected) -> bool:
    """Returns whether the selected event's periods are nanoseconds."""
    events = (event for samples in selected.cards for event in samples.card.index.summary.events)
    return any(event.is_time for event in events if event.name == selected.event)


def notes_on(result: Result, selection: Selection, selected: Selected) -> list[str]:
    """Returns an export's notes, for its file if the format has a place. The last is the count."""
    others = [name for name in event_names(result) if name != selected.event]
    exported = f"Exported {counted(selected.count, 'sample')} of {selected.event or 'no event'}."
    notes = [*recording_notes(result), *selected.notes]
    if selected.derived:
        exported = f"Exported {derived_notes.amount(selected)}."
        notes += [*derived_notes.of_event(selected), *derived_notes.gap_notes(result, selected)]
    if others and not selection.event:
        exported += f" --event chooses {', '.join(others)}."
    return [*notes, exported]

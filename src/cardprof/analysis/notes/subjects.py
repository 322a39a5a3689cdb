"""The kinds of data that a table rests on, and that a note about the recording bears on."""

import enum

from cardprof.analysis.select.selection import Selection, event_names
from cardprof.results.result import Result
from cardprof.results.trace import device_time


class Subject(enum.Flag):
    """A table gets the notes that have a subject in common with it."""

    SAMPLES = enum.auto()
    SWITCHES = enum.auto()
    COUNTERS = enum.auto()  # Counted events, and a GPU's counters.
    COMMANDS = enum.auto()
    CALLS = enum.auto()
    TASKS = enum.auto()  # Also frames, and the counters that a program sets.
    TRACE = COMMANDS | CALLS | TASKS
    EVERYTHING = SAMPLES | SWITCHES | COUNTERS | TRACE


Note = tuple[Subject, str]
_OF_KEYS = {
    "task": Subject.TASKS,
    "frame": Subject.TASKS | Subject.COMMANDS,
    "kernel": Subject.COMMANDS,
}


def of_keys(*keys: str) -> Subject:
    """Returns what a table also rests on if it is grouped or filtered by these keys."""
    found = Subject(0)
    for key in keys:
        found |= _OF_KEYS.get(key, Subject(0))
    return found


def of_event(result: Result, selection: Selection) -> Subject:
    """Returns what a table of the selected event rests on."""
    name = (selection.event or next(iter(event_names(result)), "")).partition(":")[0].lower()
    if name == device_time.EVENT:
        return Subject.COMMANDS
    events = [event for card in result.cards for event in card.index.summary.events]
    if any(not e.is_gpu and e.name.partition(":")[0].lower() == name for e in events):
        return Subject.SAMPLES | Subject.COUNTERS  # An analysis may have counted events too.
    return Subject.EVERYTHING  # A GPU's samples and the other derived events draw on it all.

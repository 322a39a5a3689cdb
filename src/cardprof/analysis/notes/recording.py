"""Notes about a whole recording: what was lost, and how it ended."""

import signal
from collections.abc import Callable, Iterator

from cardprof.analysis.notes import card_context
from cardprof.analysis.notes.jobs import is_one_of_many, job_notes
from cardprof.analysis.notes.losses import losses_of
from cardprof.analysis.notes.subjects import Note, Subject
from cardprof.analysis.notes.survivors import survivor_notes
from cardprof.analysis.notes.wording import for_each_card
from cardprof.common.text import counted
from cardprof.results import pauses
from cardprof.results.index.summary import Summary
from cardprof.results.result import Card, Result

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL)
# Results store the agent's notes as text alone. One that has none of these phrases goes everywhere.
_SUBJECTS_OF_PHRASES = {
    "so cpu-clock was sampled": Subject.SAMPLES,
    " that the GPU took, ": Subject.SAMPLES,
    "losing uncounted samples": Subject.SAMPLES,
    "so the GPU samples of ": Subject.SAMPLES,
    "'s counters have ": Subject.COUNTERS,
    "GPU's counters may end early": Subject.COUNTERS,
}


def recording_notes(result: Result, subjects: Subject = Subject.EVERYTHING) -> list[str]:
    """Returns the notes that bear on some subjects, without repeats, and with the losses first."""

    def bearing(notes_of: Callable[[Card], Iterator[Note]]) -> list[str]:
        return for_each_card(
            result, lambda card: (note for about, note in notes_of(card) if about & subjects)
        )

    notes = [*bearing(losses_of), *job_notes(result), *_assumptions(result), *bearing(_of_card)]
    if status := result.folder.manifest.host_status:
        notes.append(f"The host's command exited with status {status}.")
    return list(dict.fromkeys(notes))


def signal_name(number: int) -> str:
    names = {member.value: member.name for member in signal.Signals}
    return f"signal {number} ({names[number]})" if number in names else f"signal {number}"


def failure_of(killed_by: int | None, exit_code: int | None, was_stopped: bool) -> str:
    """Returns how a program failed, if it did. One that was stopped may exit with any status."""
    if killed_by and not (was_stopped and killed_by in _STOP_SIGNALS):
        return f"the program was killed by {signal_name(killed_by)}"
    return f"the program exited with status {exit_code}" if exit_code and not was_stopped else ""


def _assumptions(result: Result) -> Iterator[str]:
    for assumption in result.folder.manifest.search.assumed:
        yield (
            f"{assumption.mapped} is assumed to be {assumption.file}, since the recording has no "
            "build id for it. If another build ran, its names, lines and callers are wrong."
        )


def _of_card(card: Card) -> Iterator[Note]:
    summary = card.index.summary
    yield from ((Subject.EVERYTHING, note) for note in _ending(card))
    for note in summary.notes:
        known = (about for phrase, about in _SUBJECTS_OF_PHRASES.items() if phrase in note)
        yield next(known, Subject.EVERYTHING), note
    # A call that failed may be why a command is missing.
    yield from ((Subject.CALLS | Subject.COMMANDS, note) for note in summary.call_notes)
    disturbances = card_context.disturbances(summary, is_one_of_many(card.result, summary))
    yield from ((Subject.EVERYTHING, note) for note in disturbances)


def _on_parts(summary: Summary) -> Iterator[str]:
    """Yields a note if only a part of the session was recorded."""
    parts = pauses.between(summary.paused, 0, summary.duration_ns)
    sentences = []
    if summary.measuring_ns:
        sentences.append(
            f"The {summary.measuring_ns / 1e9:.3f} s in which kernels were measured are left out."
        )
    paused_ns = sum(end - start for start, end in summary.paused)
    if paused_ns > summary.measuring_ns and parts:
        where = "within the capture range" if summary.capture_range else "outside pauses"
        seconds = sum(end - start for start, end in parts) / 1e9
        sentences.append(
            f"Only the time {where} counts: {seconds:.3f} s, in {counted(len(parts), 'part')}."
        )
    if summary.skipped_ns:
        sentences.append(
            f"Times count from the recording's start, {summary.skipped_ns / 1e9:.3f} s into the "
            "session."
        )
    if sentences:
        yield " ".join(sentences)


def _ending(card: Card) -> Iterator[str]:
    summary = card.index.summary
    if summary.stopped_by:
        yield f"The session was ended by {summary.stopped_by}."
    yield from _on_parts(summary)
    yield from survivor_notes(summary.survivors)
    if summary.signal:
        yield f"The program was killed by {signal_name(summary.signal)}."
    elif summary.exit_code:
        yield f"The program exited with status {summary.exit_code}."

"""What happened over time: the tracks of `timeline`."""

from collections.abc import Collection
from dataclasses import dataclass

from cardprof.analysis.notes import subjects
from cardprof.analysis.notes.subjects import Subject
from cardprof.analysis.table import Table
from cardprof.analysis.timeline import cpu_time, tracks
from cardprof.common.errors import UsageError
from cardprof.queries import filters, options
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result

_SUBJECTS_OF_TRACKS = {
    "utilisation": Subject.SWITCHES | Subject.SAMPLES,  # Samples say where threads waited.
    "tasks": Subject.TASKS,
    "frames": Subject.TASKS | Subject.COMMANDS,
    "counters": Subject.COUNTERS | Subject.TASKS,
}


@dataclass(frozen=True, kw_only=True)
class Timeline(FilteredRequest):
    """Show what happened over time."""

    track: str = options.choice(
        tracks.names(),
        "utilisation",
        "Choose what to show. The default, utilisation, shows how busy the cores were.",
    )
    view: str | None = options.text(
        "NAME",
        "Choose the table of the utilisation track: time (the default), threads, concurrency or "
        "holes.",
    )
    step: float | None = options.number(
        "SECONDS",
        float,
        1e-6,
        1e9,
        "Make each row of utilisation or counters cover this many seconds.",
    )

    def __post_init__(self) -> None:
        views = tracks.views(self.track)
        if self.view and self.view.lower() not in views:
            raise UsageError(
                f"the {self.track} track has no view {self.view}; use {', '.join(views)}"
            )

    def applicable_filters(self) -> Collection[str]:
        if self.track == "utilisation":
            return cpu_time.FILTERS
        return (*filters.OF_SPANS, "event") if self.track == "counters" else filters.OF_SPANS

    def subjects(self, result: Result) -> Subject:
        found = _SUBJECTS_OF_TRACKS.get(self.track, Subject.EVERYTHING)
        return found | subjects.of_keys(*self.selection.patterns)

    def table(self, result: Result) -> Table:
        views = tracks.views(self.track)
        view = views[self.view.lower() if self.view else next(iter(views))]
        return view(result, self.selection, round(self.step * 1e9) if self.step else None)

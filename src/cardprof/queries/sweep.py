"""The table that `sweep` printed, from the result that it left."""

from collections.abc import Collection
from dataclasses import dataclass

from cardprof.analysis.notes.subjects import Subject
from cardprof.analysis.select.selection import matches
from cardprof.analysis.table import Table
from cardprof.analysis.trials import trials
from cardprof.common.labels import TRIAL
from cardprof.queries.request import FilteredRequest
from cardprof.results import sweep
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Trials(FilteredRequest):
    """Show the verdicts and times of a sweep's trials instead."""

    def applicable_filters(self) -> Collection[str]:
        return TRIAL, "kernel"

    def subjects(self, result: Result) -> Subject:
        return Subject(0)  # The trials were timed before anything was recorded.

    def table(self, result: Result) -> Table:
        if not (state := sweep.read(result.folder.path)):
            return Table(
                [], [], ["This result has no trials; `cardprof sweep -o` makes one that has."]
            )
        table = trials(state)
        for key, patterns in self.selection.patterns.items():
            table.rows = [row for row in table.rows if matches(key, (row[key],), patterns)]
        if self.selection.time_ns:
            table.notes.append("--time has no effect here, since trials are timed unrecorded.")
        return table

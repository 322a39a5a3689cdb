"""What was recorded: the table of `info`, and the viewer's headline figures."""

from dataclasses import dataclass

from cardprof.analysis.profile.info import info
from cardprof.analysis.profile.outline import outline
from cardprof.analysis.table import Table
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Info(FilteredRequest):
    """Show what was recorded, and what was lost."""

    needs_no_times = True

    def table(self, result: Result) -> Table:
        return info(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Outline(FilteredRequest):
    """Show in one row how many samples there are, and how many were lost or have no name."""

    needs_no_times = True

    def table(self, result: Result) -> Table:
        return outline(result, self.selection)

"""What is worth tuning: the table of `advise`."""

from dataclasses import dataclass

from cardprof.analysis.advice import advise
from cardprof.analysis.table import Table
from cardprof.queries import options
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Advice(FilteredRequest):
    """Say what is worth tuning, with the evidence and what to try."""

    quick: bool = options.switch("Leave out what would take long.", is_internal=True)

    def table(self, result: Result) -> Table:
        return advise(result, self.selection, self.quick)

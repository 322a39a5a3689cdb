"""What the viewer's summary opens with: where the time went, and why."""

from collections.abc import Collection
from dataclasses import dataclass

from cardprof.analysis.advice.idle_causes import idle_causes
from cardprof.analysis.profile.user_lines import user_lines
from cardprof.analysis.table import Table
from cardprof.analysis.trace.elapsed import elapsed
from cardprof.queries import filters, options
from cardprof.queries.request import FilteredRequest, ProfileRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Elapsed(FilteredRequest):
    """Split the selected time by what each device did in it."""

    def applicable_filters(self) -> Collection[str]:
        return filters.OF_SPANS

    def table(self, result: Result) -> Table:
        return elapsed(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class IdleCauses(FilteredRequest):
    """Show what the host did while devices were idle, and where in the user's code."""

    needs_no_times = True

    device: str | None = options.text("NAME", "Take only the gaps of this device.")

    def applicable_filters(self) -> Collection[str]:
        return [key for key in filters.OF_SPANS if key != "kernel"]

    def table(self, result: Result) -> Table:
        return idle_causes(result, self.selection, self.device)


@dataclass(frozen=True, kw_only=True)
class UserLines(ProfileRequest):
    """Show the lines of the user's code that an event arose under."""

    needs_no_times = True

    def table(self, result: Result) -> Table:
        return user_lines(result, self.selection)

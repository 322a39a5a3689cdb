"""The viewer's timeline, reduced to the pixels that show it."""

from dataclasses import dataclass

from cardprof.analysis.table import Table
from cardprof.analysis.timeline import lanes
from cardprof.queries import options
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class Lanes(FilteredRequest):
    """Draw a lane for each queue, thread and counter."""

    pixels: int = options.number("N", int, 1, 8192, "The width of a lane.", default=1600)
    overview: bool = options.switch("Draw only the lanes that sum up each card.")

    def table(self, result: Result) -> Table:
        groups = lanes.OVERVIEW if self.overview else lanes.GROUPS
        return lanes.draw(result, self.selection, self.pixels, groups)

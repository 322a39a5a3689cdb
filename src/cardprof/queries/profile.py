"""Where the samples fell: the tables of `report`."""

import math
from dataclasses import dataclass

from cardprof.analysis.profile import trees
from cardprof.analysis.profile.hotspots import hotspots
from cardprof.analysis.profile.imbalance import imbalance
from cardprof.analysis.select.keys import CODE_KEYS, GROUPINGS
from cardprof.analysis.table import Table
from cardprof.common.errors import UsageError
from cardprof.common.labels import RANK
from cardprof.formats.text_table import DEFAULT_ROWS
from cardprof.queries import options
from cardprof.queries.request import ProfileRequest
from cardprof.results.result import Result

_GROUPING_HELP = (
    "The default is function. user_line is the line of your own code that the time was spent under."
)


@dataclass(frozen=True, kw_only=True)
class Hotspots(ProfileRequest):
    """Show where the time went."""

    takes_inline = needs_no_times = True
    text_defaults = (("top", DEFAULT_ROWS),)
    ignores = ("min_share",)

    group_by: tuple[str, ...] = options.keys(GROUPINGS, help=_GROUPING_HELP)
    sort: str = options.choice(
        ("self", "total"),
        "self",
        "Sort the rows by their self share (the default), or by their total share, which includes "
        "callees.",
    )
    analysis: str | None = options.text(
        "NAME|FILE",
        "Compute the metrics of this analysis instead of the one that was recorded.",
        is_file=True,
    )
    totals: bool = options.switch("Read the stacks, for total shares.", True, is_internal=True)

    def table(self, result: Result) -> Table:
        by_total = self.sort == "total"
        return hotspots(result, self.selection, self.group_by, by_total, self.analysis, self.totals)


@dataclass(frozen=True, kw_only=True)
class Imbalance(ProfileRequest):
    """Show each row's least, mean and most over the ranks of a job, and its slowest rank."""

    takes_inline = needs_no_times = True
    text_defaults = (("top", DEFAULT_ROWS),)
    ignores = ("min_share", "sort")

    group_by: tuple[str, ...] = options.keys(GROUPINGS, help=_GROUPING_HELP)
    with_ranks: bool = options.switch("Give each rank's amount too.", is_internal=True)

    def __post_init__(self) -> None:
        if RANK in self.group_by:
            raise UsageError("--imbalance compares the ranks, so leave rank out of --group-by")

    def table(self, result: Result) -> Table:
        return imbalance(result, self.selection, self.group_by, self.with_ranks)


@dataclass(frozen=True, kw_only=True)
class _Tree(ProfileRequest):
    takes_inline = needs_no_times = True
    text_defaults = (("min_share", 0.5),)
    ignores = ("sort",)

    min_share: float = options.number(
        "PERCENT",
        float,
        0,
        100,
        "With --top-down or --callers, leave out the branches that have a smaller share than this. "
        "The default is 0.5 for text, and otherwise 0.",
        default=0,
    )
    most_stacks: int | None = options.number(
        "N", int, 1, math.inf, "Use at most N evenly spread samples.", is_internal=True
    )


@dataclass(frozen=True, kw_only=True)
class TopDown(_Tree):
    """Show the call tree, from the outermost callers down."""

    group_by: tuple[str, ...] = options.keys(GROUPINGS, help=_GROUPING_HELP)

    def table(self, result: Result) -> Table:
        keys = self.group_by if CODE_KEYS.keys() & self.group_by else (*self.group_by, "function")
        return trees.top_down(result, self.selection, keys, self.min_share / 100, self.most_stacks)


@dataclass(frozen=True, kw_only=True)
class Callers(_Tree):
    """Show who calls a function."""

    callers: str = options.text("FUNCTION", "Show the tree of this function's callers.", default="")
    # With a module, `callers` is no pattern, but the name of exactly one function.
    in_module: str = options.text("NAME", "The function's module.", default="", is_internal=True)
    where: str = options.text(
        "PLACE", "Choose among functions of the same name.", default="", is_internal=True
    )

    def __post_init__(self) -> None:
        if not self.callers:
            raise UsageError("--callers needs the name of a function")

    def table(self, result: Result) -> Table:
        function = (self.in_module, self.callers, self.where) if self.in_module else self.callers
        least = self.min_share / 100
        return trees.callers(result, self.selection, function, least, self.most_stacks)

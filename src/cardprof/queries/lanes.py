"""The viewer's timeline, reduced to the pixels that show it, and what its points lead to."""

import math
from dataclasses import dataclass

from cardprof.analysis.table import Table
from cardprof.analysis.timeline import lanes, links
from cardprof.common.errors import CardprofError
from cardprof.queries import options
from cardprof.queries.request import FilteredRequest, ResultRequest
from cardprof.results.result import Card, Result


@dataclass(frozen=True, kw_only=True)
class Lanes(FilteredRequest):
    """Draw a lane for each queue, thread and counter."""

    pixels: int = options.number("N", int, 1, 8192, "The width of a lane.", default=1600)
    only: str = options.choice(
        tuple(lanes.CHOICES), "all", "Draw only the lanes that sum up each card, or its memory."
    )

    def table(self, result: Result) -> Table:
        return lanes.draw(result, self.selection, self.pixels, lanes.CHOICES[self.only])


@dataclass(frozen=True, kw_only=True)
class _OfCard(ResultRequest):
    card: str | None = options.text("NAME", "The card. The default is the first.")

    def chosen(self, result: Result) -> Card:
        for card in result.cards:
            if self.card in (None, card.entry.name):
                return card
        raise CardprofError(f"this result has no card {self.card}")


@dataclass(frozen=True, kw_only=True)
class Linked(_OfCard):
    """Show a command with its call, or a call with its commands, and their stack."""

    kind: str = options.choice((links.COMMANDS, links.CALLS), links.COMMANDS, "The lane's kind.")
    row: int = options.number("N", int, 0, math.inf, "The mark's row in the trace.", default=0)

    def table(self, result: Result) -> Table:
        return links.linked(self.chosen(result), self.kind, self.row)


@dataclass(frozen=True, kw_only=True)
class Gap(_OfCard):
    """Show the time around a moment in which a device was idle."""

    device: str = options.text("NAME", "The device.", default="")
    at_ns: int = options.number("N", int, 0, 2**62, "The moment.", default=0)

    def table(self, result: Result) -> Table:
        return links.gap_at(self.chosen(result), self.device, self.at_ns)

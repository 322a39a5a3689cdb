"""What a rule has to say."""

from dataclasses import dataclass

from cardprof.analysis.table import Row


@dataclass(frozen=True)
class Place:
    """Where in a function. The addresses are those that `annotate` shows, the costliest first."""

    file: str | None = None
    line: int | None = None
    addresses: tuple[int, ...] = ()
    build: int | None = None  # As `annotate --build` numbers them.
    source: str | None = None  # The line's text.


@dataclass(frozen=True)
class Finding:
    """One problem that a rule found, with its evidence and what to try."""

    function: str | None  # A function, kernel or API call. None if it is about the whole program.
    share: float  # Of the selected samples, or of the elapsed time: the evidence says which.
    evidence: str
    advice: str
    place: Place = Place()
    variant: str | None = None  # Of a kernel whose name has several, as `kernels` labels it.
    rank: int | None = None  # Of a finding about one rank of a job.
    # A rule leaves these to its caller.
    rule: str = ""
    card: str = ""

    def as_row(self) -> Row:
        return {
            "rule": self.rule,
            "function": self.function,
            "variant": self.variant,
            "share": self.share,
            "evidence": self.evidence,
            "advice": self.advice,
            "card": self.card,
            "rank": self.rank,
            "file": self.place.file,
            "line": self.place.line,
            "source": self.place.source,
            "build": self.place.build,
            "addresses": list(self.place.addresses),
        }


class NotChecked(Exception):
    """The recording lacks what a rule needs. The message says what, to follow a colon."""


class TooLarge(NotChecked):
    """A rule would take too long for the quick look."""

    def __init__(self) -> None:
        super().__init__("a result of this size needs `cardprof advise`")


def duration(ns: float) -> str:
    size, unit = next((u for u in ((1e9, "s"), (1e6, "ms")) if ns >= u[0]), (1e3, "us"))
    return f"{ns / size:,.{2 if ns < 10 * size else 0}f} {unit}"

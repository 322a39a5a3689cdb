"""What every analysis returns, and every front end only renders."""

import enum
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

Row = dict[str, Any]


class Unit(enum.Enum):
    """What a column's values are, which decides how they are shown."""

    TEXT = enum.auto()
    NUMBER = enum.auto()
    COUNT = enum.auto()
    ADDRESS = enum.auto()
    SHARE = enum.auto()
    CHANGE = enum.auto()  # A fraction, with its sign.
    NANOSECONDS = enum.auto()
    MOMENT = enum.auto()  # Nanoseconds since the start, where neighbours must be told apart.
    BYTES = enum.auto()
    BYTES_A_SECOND = enum.auto()
    FLAG = enum.auto()
    DECIMAL = enum.auto()
    BAR = enum.auto()  # A share, drawn.


class Column(Struct, frozen=True):
    key: str
    title: str
    unit: Unit = Unit.TEXT


@dataclass
class Table:
    """The answer to a question about a result: its rows, and the notes that go with them."""

    columns: list[Column]  # Those worth a place on a screen. A row may have more keys.
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    # Why the command fails although it has rows to show, such as a rule that crashed.
    failures: list[str] = field(default_factory=list)
    # `queries.answer` fills in the rest.
    recording_notes: list[str] = field(default_factory=list)  # Also the last of `notes`.
    rows_left_out: int = 0  # By --top.


def percent(share: float) -> str:
    """Returns a share as text. One that is small but not zero never shows as 0.0%."""
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"

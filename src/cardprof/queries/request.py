"""What all requests have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, ClassVar

from cardprof.analysis.notes import subjects
from cardprof.analysis.notes.subjects import Subject
from cardprof.analysis.select.keys import KEYS
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Table
from cardprof.queries import options
from cardprof.results.result import Result

_TOP_HELP = (
    "Show only the first N rows, or all of them if N is 0. By default all are shown, except that "
    "the text of `report`, `kernels` and `diff` stops after 30."
)


@dataclass(frozen=True, kw_only=True)
class Request:
    """Asks for one table. The first paragraph of a subclass's docstring is its --help.

    A subclass checks how its fields go together in `__post_init__`, and raises UsageError.
    """

    # Defaults that differ when the table is printed as text, where a screen is soon full.
    text_defaults: ClassVar[tuple[tuple[str, Any], ...]] = ()
    # Options of the command's other tables that this one accepts, but has no use for.
    ignores: ClassVar[tuple[str, ...]] = ()
    changes_result: ClassVar[bool] = False
    takes_stores: ClassVar[bool] = False  # In place of a result. Only the command line gives one.

    def of_store(self, url: str, progress: Callable[[str], None]) -> Table:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class ResultRequest(Request, ABC):
    """Asks for a table about a result."""

    @abstractmethod
    def table(self, result: Result) -> Table:
        """Returns the table with the notes about its own figures. Only `answer` calls this."""

    def subjects(self, result: Result) -> Subject:
        """Returns the kinds of data that the table rests on. It gets the notes about those."""
        return Subject.EVERYTHING


@dataclass(frozen=True, kw_only=True)
class FilteredRequest(ResultRequest):
    """Asks for a table about the selected part of a result. It takes the filters and --top."""

    takes_inline: ClassVar[bool] = False
    # Whether it reads no sample's time, unless it is grouped by a task, a frame or a kernel.
    needs_no_times: ClassVar[bool] = False

    selection: Selection = field(default_factory=Selection)
    top: int | None = options.number("N", int, 0, math.inf, _TOP_HELP)

    def applicable_filters(self) -> Collection[str]:
        """Returns the filters that can narrow this table, apart from --time, which narrows all."""
        return (*KEYS, "event")

    def inapplicable_filters(self) -> list[str]:
        """Returns the selection's filters that cannot narrow this table. `answer` refuses them."""
        given = [*self.selection.patterns, *(["event"] if self.selection.event else [])]
        return [name for name in given if name not in self.applicable_filters()]


@dataclass(frozen=True, kw_only=True)
class ProfileRequest(FilteredRequest):
    """Asks for a table about the stacks of one event."""

    def subjects(self, result: Result) -> Subject:
        keys = (*self.selection.patterns, *getattr(self, "group_by", ()))
        return subjects.of_event(result, self.selection) | subjects.of_keys(*keys)


@dataclass(frozen=True, kw_only=True)
class Comparison(FilteredRequest):
    """Asks for a table that compares a result with a later one."""

    after: Result


@dataclass(frozen=True, kw_only=True)
class FileRequest(Request, ABC):
    """Asks for a table about a file that one of its options names. It needs no result."""

    top: int | None = options.number("N", int, 0, math.inf, _TOP_HELP)

    @abstractmethod
    def table(self) -> Table:
        """Returns the table. Only `answer` calls this."""

"""What changed between two results: the tables of `diff`."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from cardprof.analysis.diff import diff, gate
from cardprof.analysis.notes import subjects
from cardprof.analysis.notes.subjects import Subject
from cardprof.analysis.select.keys import CODE_KEYS
from cardprof.analysis.table import Table
from cardprof.common.errors import UsageError
from cardprof.common.labels import TRIAL
from cardprof.formats.text_table import DEFAULT_ROWS
from cardprof.queries import filters, options
from cardprof.queries.request import Comparison, ProfileRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class _Diff(Comparison):
    takes_inline = True
    text_defaults = (("top", DEFAULT_ROWS),)

    group_by: tuple[str, ...] = options.keys()
    noise: float | None = options.percentage(
        "Treat a change of up to this percentage as normal variation between two runs. The default "
        "is 8 for shares, and 15 for times and counts."
    )
    fail_above: float | None = options.percentage(
        "Exit with status 1 if a row grew by more than this percentage and by more than the noise, "
        "or if either run failed or is incomplete. For shares, the limit is in percentage points."
    )

    after_trial: int | None = options.number(
        "N",
        int,
        1,
        math.inf,
        "Take this trial of AFTER, in place of that of --trial. BEFORE and AFTER may be one sweep.",
    )

    @property
    def selections(self) -> diff.Selections:
        if self.after_trial is None:
            return self.selection, self.selection
        patterns = {**self.selection.patterns, TRIAL: (str(self.after_trial),)}
        return self.selection, replace(self.selection, patterns=patterns)

    @property
    def allowance(self) -> float | None:
        """The value of --noise as a fraction."""
        return None if self.noise is None else self.noise / 100


@dataclass(frozen=True, kw_only=True)
class Diff(_Diff, ProfileRequest):
    """Show what changed between two results."""

    absolute: bool = options.switch("Compare times or event counts instead of shares.")

    def table(self, result: Result) -> Table:
        compared = result, self.after, self.selection
        table = diff.diff(
            result, self.after, self.selections, self.group_by, self.absolute, self.allowance
        )
        if self.fail_above is not None:
            table.failures += gate.of_samples(table, *compared, self.fail_above / 100)
        return table


@dataclass(frozen=True, kw_only=True)
class KernelDiff(_Diff):
    """Compare each kernel's mean time per launch instead of samples."""

    ignores = ("absolute",)

    def __post_init__(self) -> None:
        if self.group_by not in (("function",), ("kernel",)):
            raise UsageError("--kernels has a row for each kernel, so it takes no --group-by")

    def applicable_filters(self) -> Collection[str]:
        return (*filters.OF_SPANS, *CODE_KEYS)

    def subjects(self, result: Result) -> Subject:
        return Subject.COMMANDS | subjects.of_keys(*self.selection.patterns)

    def table(self, result: Result) -> Table:
        compared = result, self.after, self.selection
        table = diff.launches(result, self.after, self.selections, self.allowance)
        if self.fail_above is not None:
            table.failures += gate.of_launches(table, *compared, self.fail_above / 100)
        return table

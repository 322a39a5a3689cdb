"""What a trace holds: kernels, transfers, API calls, devices and builds."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

from cardprof.analysis.gpu.paths import paths
from cardprof.analysis.notes import subjects
from cardprof.analysis.notes.subjects import Subject
from cardprof.analysis.table import Table
from cardprof.analysis.trace import (
    devices,
    instances,
    kernels,
    memory,
    memory_paths,
    tasks,
    trace_keys,
)
from cardprof.analysis.trace.pages import Page
from cardprof.common.errors import UsageError
from cardprof.common.gpu_analyses import KERNELS
from cardprof.formats.text_table import DEFAULT_ROWS
from cardprof.queries import filters, options
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result

_OF_CALLS = (*filters.OF_SPANS, *trace_keys.OF_CODE)
_OF_TRANSFERS = tuple(key for key in _OF_CALLS if key != "kernel")


def _check_keys(group_by: Collection[str], known: Collection[str]) -> None:
    if unknown := [key for key in group_by if key not in known]:
        raise UsageError(f"this table cannot be grouped by {unknown[0]}; use {', '.join(known)}")


def _keys() -> Any:
    return options.keys(
        tuple(trace_keys.KEYS),
        (),
        "The default is kernel, which keeps apart the kernels of one name that were built "
        "differently; name merges them. The keys line, function, module and category are of the "
        "innermost frame of your own code in the call's stack. The rows of --transfers and --api "
        "always keep the call's name too.",
    )


@dataclass(frozen=True, kw_only=True)
class TraceRequest(FilteredRequest):
    """Asks for a table about the trace."""

    text_defaults = (("top", DEFAULT_ROWS),)
    narrowed_by: ClassVar[tuple[str, ...]] = filters.OF_SPANS
    rests_on: ClassVar[Subject] = Subject.COMMANDS

    def applicable_filters(self) -> Collection[str]:
        return self.narrowed_by

    def subjects(self, result: Result) -> Subject:
        keys = (*self.selection.patterns, *getattr(self, "group_by", ()))
        return self.rests_on | subjects.of_keys(*keys)


@dataclass(frozen=True, kw_only=True)
class Kernels(TraceRequest):
    """Show how long kernels, transfers and API calls took."""

    narrowed_by = _OF_CALLS
    rests_on = Subject.COMMANDS | Subject.COUNTERS

    group_by: tuple[str, ...] = _keys()

    def table(self, result: Result) -> Table:
        return kernels.kernels(result, self.selection, self.group_by or (trace_keys.KERNEL,))


@dataclass(frozen=True, kw_only=True)
class _SummedOrListed(TraceRequest):
    grouped_by: ClassVar[tuple[str, ...]]

    group_by: tuple[str, ...] = _keys()
    instances: bool = options.switch("List each one.")

    def __post_init__(self) -> None:
        if self.instances and self.group_by:
            raise UsageError("--group-by does not go with --instances")
        _check_keys(self.group_by, self.grouped_by)


@dataclass(frozen=True, kw_only=True)
class ApiCalls(_SummedOrListed):
    """Show the time in each OpenCL or CUDA function instead of in each kernel."""

    narrowed_by = _OF_CALLS
    grouped_by = trace_keys.OF_CALLS
    rests_on = Subject.CALLS

    def table(self, result: Result) -> Table:
        if self.instances:
            return instances.calls(result, self.selection)
        return kernels.api(result, self.selection, self.group_by)


@dataclass(frozen=True, kw_only=True)
class Transfers(_SummedOrListed):
    """Show the copies, fills and maps of memory instead of the kernels."""

    narrowed_by = _OF_TRANSFERS
    grouped_by = trace_keys.OF_TRANSFERS

    def table(self, result: Result) -> Table:
        if self.instances:
            return instances.transfers(result, self.selection)
        return kernels.transfers(result, self.selection, self.group_by)


@dataclass(frozen=True, kw_only=True)
class Launches(TraceRequest):
    """List each launch of a kernel, and mark the outliers. With --transfers or --api, list each
    transfer or call.
    """

    narrowed_by = _OF_CALLS

    page: Page | None = None  # Only the viewer gives one.

    def table(self, result: Result) -> Table:
        return instances.launches(result, self.selection, self.page)


@dataclass(frozen=True, kw_only=True)
class Tasks(TraceRequest):
    """Show how long the tasks and ranges of each name took, and the device's time inside them."""

    narrowed_by = tuple(key for key in filters.OF_SPANS if key != "kernel")
    rests_on = Subject.TASKS | Subject.COMMANDS

    def table(self, result: Result) -> Table:
        return tasks.tasks(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Devices(TraceRequest):
    """Show how long each device computed, transferred, synchronised and was idle."""

    def table(self, result: Result) -> Table:
        return devices.devices(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Bandwidth(TraceRequest):
    """Show a GPU's memory and PCIe bandwidth, and how near they came to their peaks."""

    rests_on = Subject.COMMANDS | Subject.COUNTERS

    def table(self, result: Result) -> Table:
        return paths(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Roofline(Kernels):
    """Show how near each kernel came to the GPU's peaks, and the time that reaching them would
    save. It needs --analysis gpu-kernels.
    """

    def table(self, result: Result) -> Table:
        from cardprof.analysis.gpu import measured_kernels  # Few tables need it.

        summaries = [card.index.summary.gpu for card in result.cards]
        if not any(gpu and gpu.analysis == KERNELS and not gpu.asked for gpu in summaries):
            return measured_kernels.no_roofline()
        return measured_kernels.as_roofline(super().table(result))


@dataclass(frozen=True, kw_only=True)
class Memory(TraceRequest):
    """Show each device's peak of allocated memory, and the lines that had allocated it."""

    narrowed_by = _OF_TRANSFERS

    group_by: tuple[str, ...] = _keys()

    def table(self, result: Result) -> Table:
        known = [key for key in trace_keys.OF_CALLS if key != trace_keys.NAME]
        _check_keys(self.group_by, known)
        return memory.at_peak(result, self.selection, self.group_by)


@dataclass(frozen=True, kw_only=True)
class Builds(TraceRequest):
    """List each build of a program, with its options, log and files."""

    rests_on = Subject.CALLS

    def table(self, result: Result) -> Table:
        return devices.builds(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class TransferPaths(TraceRequest):
    """Show the bandwidth of the traced transfers in each direction."""

    narrowed_by = _OF_TRANSFERS

    def table(self, result: Result) -> Table:
        return memory_paths.transfer_paths(result, self.selection)

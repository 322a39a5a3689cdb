"""What a trace holds: kernels, transfers, API calls, devices and builds."""

import math
from dataclasses import dataclass

from cardprof.analysis.gpu.paths import paths
from cardprof.analysis.table import Table
from cardprof.analysis.trace import devices, kernels, memory_paths
from cardprof.common.errors import CardprofError
from cardprof.formats.text_table import DEFAULT_ROWS
from cardprof.queries import options
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result


@dataclass(frozen=True, kw_only=True)
class _Traced(FilteredRequest):
    text_defaults = (("top", DEFAULT_ROWS),)


@dataclass(frozen=True, kw_only=True)
class Kernels(_Traced):
    """Show how long kernels, transfers and API calls took."""

    def table(self, result: Result) -> Table:
        return kernels.kernels(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class ApiCalls(_Traced):
    """Show the time in each OpenCL or CUDA function instead of in each kernel."""

    def table(self, result: Result) -> Table:
        return kernels.api(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Transfers(_Traced):
    """Show the copies, fills and maps of memory instead of the kernels."""

    def table(self, result: Result) -> Table:
        return kernels.transfers(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Launches(_Traced):
    """List each launch of a kernel, and mark the outliers."""

    most_launches: int | None = options.number(
        "N", int, 1, math.inf, "Refuse to list more launches.", is_internal=True
    )

    def table(self, result: Result) -> Table:
        if self.most_launches:
            count = sum(row["count"] for row in kernels.kernels(result, self.selection).rows)
            if count > self.most_launches:
                raise CardprofError(
                    f"there are {count:,} launches, and this list takes {self.most_launches:,}; "
                    "select a shorter time, or use `cardprof kernels --instances`"
                )
        return kernels.instances(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Devices(_Traced):
    """Show how long each device computed, transferred, synchronised and was idle."""

    def table(self, result: Result) -> Table:
        return devices.devices(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Bandwidth(_Traced):
    """Show a GPU's memory and PCIe bandwidth, and how near they came to their peaks."""

    def table(self, result: Result) -> Table:
        return paths(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class Builds(_Traced):
    """List each build of a program, with its options, log and files."""

    def table(self, result: Result) -> Table:
        return devices.builds(result, self.selection)


@dataclass(frozen=True, kw_only=True)
class TransferPaths(_Traced):
    """Show the bandwidth of the traced transfers in each direction."""

    def table(self, result: Result) -> Table:
        return memory_paths.transfer_paths(result, self.selection)

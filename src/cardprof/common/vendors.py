"""The host's list of GPU vendors, and what each of them provides.

A vendor is a package `cardprof.vendors.NAME`. It may import the layers that use it, so they never
import it themselves, and reach it through this module. It has these modules:

    __init__  `VENDOR`, a `Vendor`. Most commands load it, so it imports nothing heavy.
    trace     what `results.trace.gpu_log.VendorTrace` describes
    code      what `symbols.device_code.VendorCode` describes
    rules/    its rules of `cardprof advise`, as `analysis.advice.rules` describes them
"""

import importlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import ModuleType
from typing import Literal, NamedTuple

_NAMES = ("nvidia",)
_ONLY_CODE = ("amd", "intel")  # These have only `code`, as `VendorFiles` in that file describes.


class Share(NamedTuple):
    """The two metrics whose ratio is a share."""

    part: str
    whole: str
    grows_with_time: bool  # The whole does, also while the device is idle.


class KernelMetrics(NamedTuple):
    """What gpu-kernels adds to the table of kernels. The mappings are by that table's keys."""

    duration: str  # The metric with a measured launch's own nanoseconds.
    shares: Mapping[str, Share]
    ratios: Mapping[str, tuple[tuple[str, ...], tuple[str, ...]]]  # Of two sums of metrics.
    counts: Mapping[str, tuple[str, ...]]  # Sums of metrics, for one launch.
    # The shares that the roofline compares, with their units' names, and those of arithmetic.
    memory_units: Mapping[str, str]
    compute_units: Mapping[str, str]
    arithmetic: tuple[str, ...]
    # A unit of memory that brings a computing one its operands, and so is about as busy as that.
    feeds: Mapping[str, str]
    # From a block's threads, their registers, its shared bytes and the device's limits: the highest
    # possible occupancy, and what limits that.
    occupancy: Callable[[int, int, int, Mapping[str, int]], tuple[float, str | None]]
    # Why its shim leaves a kernel alone, in the order of their numbers: a mark, and an explanation.
    reasons: Mapping[str, str]


class Metrics(NamedTuple):
    """Which of a vendor's metrics the tables of counters are made from."""

    is_metric: Callable[[str], bool]  # Whether a word after -e is one of them.
    is_ratio: Callable[[str], bool]  # Otherwise it is a count, which adds up over time.
    asked_for: Callable[[Iterable[str]], list[str]]  # Those of a recording that -e named.
    spellings: Callable[[str], list[str]]  # The names that one of those below has on any chip.
    # By the tables' keys: occupancy, active_sms, conflict_share, tensor_share, and for each path
    # PATH_share, whose whole is the path's peak.
    shares: Mapping[str, Share]
    # The metrics that count bytes, by path: dram_read, dram_write and any others.
    paths: Mapping[str, str]
    bank_conflicts: str
    shared_wavefronts: str
    of_kernels: KernelMetrics


class Vendor(NamedTuple):
    name: str
    api: str  # As its trace logs name it.
    api_title: str  # As a sentence names it.
    error_name: Callable[[int], str | None]  # For a call's status. None if it is another API's.
    metrics: Metrics
    # Regular expressions for the names of libraries, without "lib" and the suffixes.
    driver: str
    opencl_driver: str
    runtime_libraries: str  # Apart from the drivers.
    compiler_libraries: str
    # A regular expression for the functions that its compiler and runtime link into a program.
    linked_functions: str
    # Variables that a note may recommend.
    serialising_setting: str  # NAME=VALUE, with which a thread's kernels run one by one.
    device_variable: str  # It chooses among the GPUs.
    launch_bound_remedy: str  # A sentence of advice for a program that launches too slowly.

    def module(self, part: Literal["trace", "code", "rules"]) -> ModuleType:
        return importlib.import_module(f"cardprof.vendors.{self.name}.{part}")


@cache
def every() -> tuple[Vendor, ...]:
    return tuple(importlib.import_module(f"cardprof.vendors.{name}").VENDOR for name in _NAMES)


def code_modules() -> list[ModuleType]:
    """Returns the module `code` of each vendor whose binaries cardprof can read."""
    names = (*_NAMES, *_ONLY_CODE)
    return [importlib.import_module(f"cardprof.vendors.{name}.code") for name in names]


def named(name: str) -> Vendor | None:
    """Returns the vendor that a result names, or None if this version does not know it.

    Format 1 had only the first vendor, and left the name empty.
    """
    return next((vendor for vendor in every() if name in ("", vendor.name)), None)


def of_api(api: str) -> Vendor | None:
    """Returns the vendor whose own API this is. OpenCL, for one, is nobody's."""
    return next((vendor for vendor in every() if vendor.api == api), None)


def is_metric(event: str) -> bool:
    """Returns whether a word after -e names a GPU's metric, and not one of perf's events."""
    return any(vendor.metrics.is_metric(event) for vendor in every())

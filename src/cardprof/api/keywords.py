"""The types of the keywords of `Result`'s methods, for users' type checkers only.

The keywords themselves come from the requests in `cardprof.queries`.
"""

import os
from collections.abc import Sequence
from typing import Literal, TypedDict

AnyPath = str | os.PathLike[str]
Names = str | Sequence[str]
NamesOrIds = str | int | Sequence[str | int]
Paths = AnyPath | Sequence[AnyPath]


class Filters(TypedDict, total=False):
    card: Names
    rank: NamesOrIds
    container: Names
    trial: NamesOrIds
    process: NamesOrIds
    thread: NamesOrIds
    cpu: int | Sequence[int]
    task: Names
    frame: Names
    kernel: Names
    stall: Names
    module: Names
    category: Names
    function: Names
    line: Names
    time: tuple[float | None, float | None]  # Seconds since the start.
    event: str
    top: int | None


class Report(Filters, total=False):
    top_down: bool
    imbalance: bool
    callers: str | None
    inline: bool
    sort: Literal["self", "total"]
    min_share: float | None
    analysis: AnyPath | None


class Annotate(Filters, total=False):
    all_kernels: bool
    binary: AnyPath | None
    ir: bool
    view: Literal["mixed", "assembly", "source", "blocks", "loops", "builds"]
    lines: str | None
    build: int | None
    search_dir: Paths
    source: AnyPath | None


class Kernels(Filters, total=False):
    api: bool
    transfers: bool
    instances: bool
    tasks: bool
    group_by: Names
    devices: bool
    bandwidth: bool
    roofline: bool
    trials: bool
    memory: bool
    builds: bool


class Timeline(Filters, total=False):
    view: str | None
    step: float | None


class Diff(Filters, total=False):
    absolute: bool
    kernels: bool
    inline: bool
    noise: float | None
    fail_above: float | None
    after_trial: int | None


class Resolve(TypedDict, total=False):
    assume: Paths
    reset_search_dirs: bool
    remove_search_dir: Paths
    config: AnyPath | None

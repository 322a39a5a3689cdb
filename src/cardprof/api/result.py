"""Making and opening results, and asking for their tables. docs/guide/python.md is the manual."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from cardprof.api import commands
from cardprof.api.table import Table
from cardprof.cli import tables
from cardprof.cli.commands.record import unused_name

AnyPath = str | os.PathLike[str]
Names = str | Sequence[str]
NamesOrIds = str | int | Sequence[str | int]
Paths = AnyPath | Sequence[AnyPath]


class Filters(TypedDict, total=False):
    card: Names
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


class Result:
    """Each method gives the table of the command of its name, with all its rows.

    `cardprof.open` and `cardprof.record` make one.
    """

    def __init__(self, path: AnyPath, exit_status: int | None = None) -> None:
        self.path = Path(path).absolute()
        with tables.opened(self.path) as result:
            recorded = result.folder.manifest.exit_status
        self.exit_status = recorded if exit_status is None else exit_status

    def __repr__(self) -> str:
        return f"cardprof.open({str(self.path)!r})"

    def report(
        self,
        group_by: Names = "function",
        *,
        top_down: bool = False,
        callers: str | None = None,
        inline: bool = False,
        **filters: Unpack[Filters],
    ) -> Table:
        options = {"group_by": _listed(group_by), "top_down": top_down, "callers": callers}
        return self._table("report", filters, inline=inline, **options)

    def why(self, **filters: Unpack[Filters]) -> Table:
        return self._table("why", filters)

    def info(self, **filters: Unpack[Filters]) -> Table:
        return self._table("info", filters)

    def advise(self, **filters: Unpack[Filters]) -> Table:
        return self._table("advise", filters)

    def annotate(self, function: str, /, **filters: Unpack[Filters]) -> Table:
        return self._table("annotate", filters, function)

    def kernels(
        self,
        view: Literal["api", "transfers", "instances", "devices", "bandwidth", "builds"]
        | None = None,
        **filters: Unpack[Filters],
    ) -> Table:
        return self._table("kernels", filters, **({view: True} if view else {}))

    def timeline(
        self,
        track: str = "utilisation",
        *,
        view: str | None = None,
        step: float | None = None,
        **filters: Unpack[Filters],
    ) -> Table:
        return self._table("timeline", filters, track=track, view=view, step=step)

    def diff(
        self,
        after: "Result",
        group_by: Names = "function",
        *,
        absolute: bool = False,
        kernels: bool = False,
        noise: float | None = None,
        **filters: Unpack[Filters],
    ) -> Table:
        """This result is the one before. `noise` is a percentage."""
        options = {"absolute": absolute, "kernels": kernels, "noise": noise}
        return self._table("diff", filters, after.path, group_by=_listed(group_by), **options)

    def resolve(self, search_dir: Paths = (), *, reset_search_dirs: bool = False) -> Table:
        """Names the stored result again, and returns what changed."""
        options = {"search_dir": search_dir, "reset_search_dirs": reset_search_dirs}
        return self._table("resolve", {}, **options)

    def _table(self, command: str, filters: Filters, /, *operands: object, **options: Any) -> Table:
        if unknown := filters.keys() - Filters.__annotations__.keys():
            raise TypeError(f"{command}() got an unexpected keyword argument {min(unknown)!r}")
        options |= filters
        if isinstance(span := options.get("time"), tuple | list):
            options["time"] = ":".join("" if bound is None else str(bound) for bound in span)
        return Table(commands.table(command, (self.path, *operands), options))


def _listed(keys: Names) -> str:
    return keys if isinstance(keys, str) else ",".join(keys)


def open(path: AnyPath) -> Result:
    """Opens a result's folder, or an archive."""
    return Result(path)


def record(
    command: Sequence[AnyPath] = (),
    *,
    output: AnyPath | None = None,
    card: Names = (),
    analysis: Paths = (),
    event: Names = (),
    frequency: int | None = None,
    call_graph: Literal["fp", "dwarf", "none"] | None = None,
    duration: float | None = None,
    search_dir: Paths = (),
    env: Mapping[str, str] | None = None,
    no_inject: bool = False,
    pid: int | None = None,
    all: bool = False,
) -> Result:
    """As `cardprof record`, without its summary. A program that fails still gives a result."""
    if isinstance(command, str | os.PathLike):
        raise TypeError(f"the command is a list of words, such as [{os.fspath(command)!r}]")
    output = Path(output or unused_name()).absolute()
    options: dict[str, Any] = {"output": output, "card": card, "analysis": analysis, "event": event}
    options |= {"frequency": frequency, "call_graph": call_graph, "duration": duration}
    options |= {"search_dir": search_dir, "no_inject": no_inject, "pid": pid, "all": all}
    options["env"] = [f"{name}={value}" for name, value in (env or {}).items()]
    options["while"] = bool(command and (pid or all))
    return Result(output, commands.record(command, options))

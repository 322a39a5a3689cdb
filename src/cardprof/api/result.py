"""Opening results, and asking for their tables. docs/guide/python.md is the manual."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from cardprof.api import keywords
from cardprof.api.keywords import AnyPath, Filters, Names, Paths
from cardprof.api.table import FailedTable, Table
from cardprof.common.errors import UsageError
from cardprof.host.home import Home
from cardprof.queries import catalogue
from cardprof.queries.answer import answer
from cardprof.queries.command import Command
from cardprof.queries.request import Comparison
from cardprof.results import result as stored


def _opened(path: Path) -> stored.Result:
    return stored.Result(path, Home.of_user().cache)


class Result:
    """A stored recording, as `cardprof.open` and `cardprof.record` return it.

    Each method returns the table of the command with the same name, with all its rows. Its
    keywords are that command's flags, with underscores for hyphens.
    """

    def __init__(self, path: AnyPath, exit_status: int | None = None) -> None:
        self.path = Path(path).absolute()
        with _opened(self.path) as result:
            recorded = result.folder.manifest.exit_status
        self.exit_status = recorded if exit_status is None else exit_status

    def __repr__(self) -> str:
        return f"cardprof.open({str(self.path)!r})"

    def report(self, group_by: Names = "function", **flags: Unpack[keywords.Report]) -> Table:
        return self._table("report", group_by=group_by, **flags)

    def why(self, **flags: Unpack[Filters]) -> Table:
        return self._table("why", **flags)

    def info(self, **flags: Unpack[Filters]) -> Table:
        return self._table("info", **flags)

    def advise(self, **flags: Unpack[Filters]) -> Table:
        return self._table("advise", **flags)

    def annotate(self, name: str | None = None, /, **flags: Unpack[keywords.Annotate]) -> Table:
        """Returns the code of the function `name`, or of every kernel with `all_kernels=True`."""
        return self._table("annotate", name, **flags)

    def kernels(
        self,
        view: Literal[
            "api",
            "transfers",
            "instances",
            "tasks",
            "devices",
            "bandwidth",
            "roofline",
            "trials",
            "memory",
            "builds",
        ]
        | None = None,
        **flags: Unpack[keywords.Kernels],
    ) -> Table:
        """Returns the kernels' times, or another view: "api" means `api=True`, and so on."""
        if view and view not in Command("kernels").options:
            raise UsageError(f"kernels has no view {view!r}")
        chosen: dict[str, Any] = {view: True} if view else {}
        return self._table("kernels", **{**flags, **chosen})

    def timeline(self, track: str = "utilisation", **flags: Unpack[keywords.Timeline]) -> Table:
        return self._table("timeline", track=track, **flags)

    def diff(
        self, after: "Result", group_by: Names = "function", **flags: Unpack[keywords.Diff]
    ) -> Table:
        """Returns what changed from this result to `after`.

        `noise` and `fail_above` are percentages.
        """
        return self._table("diff", after, group_by=group_by, **flags)

    def resolve(self, search_dir: Paths = (), **flags: Unpack[keywords.Resolve]) -> Table:
        """Looks for the result's names again, and returns what changed."""
        return self._table("resolve", search_dir=search_dir, **flags)

    if not TYPE_CHECKING:  # Type checkers would otherwise accept any name.

        def __getattr__(self, name):
            """Gives a method to each command of the catalogue that has no typed one above."""
            if name not in catalogue.commands():
                raise AttributeError(f"'Result' object has no attribute {name!r}")
            return partial(self._table, name)

    def _table(self, name: str, /, *operands: Any, **flags: Any) -> Table:
        command, fields = Command(name), {}
        with ExitStack() as stack:
            if issubclass(command.first, Comparison):
                fields["after"] = stack.enter_context(_opened(operands[0].path))
                operands = operands[1:]
            request = command.request(_by_option_name(name, command, operands, flags), **fields)
            table = answer(stack.enter_context(_opened(self.path)), request)
        if table.failures:
            raise FailedTable("; ".join(table.failures), Table(table))
        return Table(table)


def _by_option_name(
    method: str, command: Command, operands: Sequence[Any], flags: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns a method's arguments by the names of their options, or raises TypeError."""
    names = [name for name, option in command.options.items() if option.is_operand]
    if unknown := flags.keys() - (command.options.keys() - names):
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")
    if len(operands) > len(names):
        raise TypeError(f"{method}() got too many positional arguments")
    return {**flags, **dict(zip(names, operands, strict=False))}


def open(path: AnyPath) -> Result:
    """Opens a result's folder, or an archive."""
    return Result(path)

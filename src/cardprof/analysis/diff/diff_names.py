"""Which rows of two results are about the same thing, though the builds and processes differ."""

import re
from collections import defaultdict
from collections.abc import Sequence

from cardprof.analysis.diff.diff_unnamed import UNNAMED, Uneven
from cardprof.analysis.diff.diff_variants import Pairs
from cardprof.analysis.notes.wording import quoted_path, some
from cardprof.analysis.select import keys, span_labels
from cardprof.analysis.select.keys import Values
from cardprof.analysis.select.selection import Selection
from cardprof.analysis.select.user_frames import is_users_script
from cardprof.analysis.table import Column, Row
from cardprof.common.text import text
from cardprof.results.result import Result
from cardprof.symbols.model import DEVICE, DYNAMIC, Kind
from cardprof.symbols.naming.spellings import SAME_CODE, without_region_line

_OF_ONE_RUN = ("pid", "tid")
_TASK_NAME_BYTES = 15  # Linux cuts a process's name to this.
# What a compiler adds to the copies and parts of a function, and V8's mark of a tier.
_BUILD_SPECIFIC = re.compile(
    r"(\.(constprop|isra|part|cold|lto_priv|llvm|__uniq|localalias)(\.\d+)*)+$"
    r"| \(\.[\w.]+\)$"
    r"|(?<=^JS:)[*~^+]'?|(?<=^LazyCompile:)[*~^+]"
)


def columns_of(group_by: Sequence[str]) -> list[Column]:
    return [c for c in dict.fromkeys(keys.columns_of(group_by)) if c.key not in _OF_ONE_RUN]


def lasting_name(function: str) -> str:
    """Returns a function's name without the parts that differ from build to build."""
    return _BUILD_SPECIFIC.sub("", without_region_line(function)) or function


class _Contents:
    """The functions and builds that a result has, by module name."""

    def __init__(self, result: Result) -> None:
        self.functions: dict[str, set[str]] = defaultdict(set)
        self.builds: dict[str, set[str]] = defaultdict(set)
        self.installed_scripts: set[str] = set()
        for card in result.cards:
            for function in card.names.functions:
                self.functions[function.module].add(function.name)
            for module in card.index.modules:
                self.builds[module.name].add(module.identity)
                if module.kind == Kind.PYTHON and not is_users_script(text(module.path)):
                    self.installed_scripts.add(module.name)

    def only_here(self, other: "_Contents") -> dict[str, set[str]]:
        """Returns the telling functions of each module that the other may have by another name.

        Which of a library's Python files are sampled is chance, and all have a `<module>`.
        """
        return {
            module: telling
            for module, names in self.functions.items()
            if module not in other.functions and module not in self.installed_scripts
            if (telling := names - {"<module>"})
        }


def _renamed_modules(before: _Contents, after: _Contents) -> dict[str, str]:
    """Pairs the modules that only one result has, such as two versions of a library."""
    gone, new = before.only_here(after), after.only_here(before)
    overlaps = [
        (shared, old, name)
        for old, had in gone.items()
        for name, has in new.items()
        if 2 * (shared := len(had & has)) >= min(len(had), len(has))
    ]
    renamed: dict[str, str] = {}
    for _, old, name in sorted(overlaps, reverse=True):
        if old not in renamed and name not in renamed.values():
            renamed[old] = name
    return renamed


class Matcher:
    """Gives the rows of either result their names in the later one."""

    def __init__(
        self,
        before: Result,
        after: Result,
        selections: Sequence[Selection],
        group_by: Sequence[str],
    ) -> None:
        self._keys = [column.key for column in columns_of(group_by)]
        old, new = _Contents(before), _Contents(after)
        modules = _renamed_modules(old, new)
        tasks = {a[:_TASK_NAME_BYTES]: b[:_TASK_NAME_BYTES] for a, b in modules.items()}
        self._renamed = {"module": modules, "process": tasks, "thread": tasks}
        if len(before.cards) == len(after.cards) == 1:
            self._renamed["card"] = {before.cards[0].entry.name: after.cards[0].entry.name}
        self._same_builds = {
            name for name, builds in old.builds.items() if builds == new.builds[name] - {""}
        } - {DYNAMIC}
        self._variants = Pairs(before, after, selections)
        self.notes = [f"{a} is compared with {b}." for a, b in sorted(modules.items())]
        self._uneven = Uneven(before, after)
        self.notes += [
            f"{quoted_path(result)} lacks the names of {some(sorted(lacking))}, so that code is "
            f"matched by its location, and the rest is {UNNAMED}. `cardprof resolve` names it."
            for result, lacking in zip((before, after), self._uneven.lacking, strict=True)
            if lacking and "function" in group_by
        ]

    def values(self, row: Row, is_after: bool) -> Values:
        """Returns the values by which a row is matched with the other result's."""
        cells = {key: row[key] for key in self._keys}
        if "function" in cells:
            name = self._uneven.name((cells["module"], cells["function"], cells["where"]), is_after)
            _, cells["function"], cells["where"] = name
        if cells.get("kernel"):
            cells["variant"] = self._variants.label(is_after, cells["kernel"], cells["variant"])
        if cells.get("module") in (DYNAMIC, DEVICE) and "function" in cells:
            cells["where"] = self._variants.label(is_after, cells["function"], cells["where"])
        if "function" in cells and cells["module"] not in self._same_builds:
            # An offset says nothing about another build.
            is_unnamed = cells["function"].startswith(cells["module"] + "+0x")
            cells["function"] = UNNAMED if is_unnamed else cells["function"]
            cells["where"] = "" if cells["where"].startswith("0x") else cells["where"]
        if "function" in cells:
            cells["function"] = lasting_name(cells["function"])
            cells["where"] = "" if cells["where"].startswith(SAME_CODE) else cells["where"]
        if cells.get("file"):
            cells["file"] = cells["file"].rpartition("/")[2]
        if cells.get("frame"):
            cells["frame"] = cells["frame"].removesuffix(span_labels.SLOW)
        return tuple(self._renamed.get(key, {}).get(value, value) for key, value in cells.items())

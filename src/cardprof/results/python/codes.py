"""Gives each key of a Python frame its module."""

from __future__ import annotations

import re
import struct
from collections import defaultdict
from typing import TYPE_CHECKING

from cardprof.common.perf_abi import DELETED
from cardprof.common.text import text
from cardprof.symbols.model import Explanation, Kind, Module

if TYPE_CHECKING:  # A report reads no raw data, and protobuf would be 6% of its time.
    from cardprof.proto.raw_pb2 import PythonEvaluator

UNKNOWN_FRAMES = "[unknown Python frames]"
_DESCRIPTION = struct.Struct("<QIHH")
_INTERPRETER = re.compile(rb"(lib)?python3[.\d]*d?(\.so[.\d]*)?")
_TRAMPOLINE = b"py::"  # What CPython calls the code that `-X perf` makes for each function.
_NOTHING_TO_DO = "nothing is needed while these are few"
# By the numbers of `enum python_gap`.
_GAPS = {
    1: (
        "unreadable: the interpreter was entering or leaving a function, so its frames were half "
        "made, or it was shutting down",
        _NOTHING_TO_DO,
    ),
    2: (
        "too deep: the outer Python frames did not fit",
        "there is no setting for this; the inner frames are right",
    ),
    3: (
        "in Linux: the thread was in a system call or a page fault, where no signal may interrupt "
        "it, so only the frames that its native stack proves are shown; from Python 3.11 on, that "
        "leaves out most callers",
        "the frames that are shown are right, but the totals of the missing ones lack this time",
    ),
    4: (
        "no signal: the thread did not answer the signal that reads its frames, because it had "
        "only just started or had blocked SIGURG",
        "if there are many, leave SIGURG unblocked in the program",
    ),
    5: (
        "signal taken: the program began to handle or wait for SIGURG, so cardprof stopped "
        "sending it",
        "leave SIGURG alone in the program",
    ),
    6: (
        "other event: only the first event's samples have the Python frames of their own instant, "
        "and only if it is cycles or a clock, at up to 10,000 Hz",
        "record again with the default event and rate",
    ),
    7: (
        "not loaded: the interpreter was still starting, or cardprof's shim did not run in it",
        "nothing is needed for the first milliseconds of a process; for the rest, let `cardprof "
        "record` or `cardprof run` start it, without -I, -E or -S, and only extend PYTHONPATH",
    ),
}
_UNDESCRIBED = (
    "lost: the record with this Python function's name is missing",
    "see whether `cardprof info` tells of lost records or an early end",
)


class PythonCodes:
    """The code objects of one card. A key's description may come before or after its first use."""

    def __init__(self) -> None:
        self.shows_interpreter = False
        self._modules: dict[int, Module] = {}
        self._evaluators: dict[str | bytes, PythonEvaluator] = {}
        self._first_lines: dict[Module, int] = {}
        self._namesakes: dict[tuple[str, str], list[Module]] = defaultdict(list)

    def module(self, key: int) -> Module:
        """Returns the key's module, whose offsets are lines. It is a mark until it is described."""
        if key not in self._modules:
            why = Explanation(UNKNOWN_FRAMES, *_GAPS.get(key, _UNDESCRIBED))
            self._modules[key] = Module(Kind.MARK, UNKNOWN_FRAMES.encode(), why=why)
        return self._modules[key]

    def describe(self, descriptions: bytes) -> None:
        """Takes descriptions that are joined together. A last one that is not whole is ignored."""
        at = 0
        while at + _DESCRIPTION.size <= len(descriptions):
            key, first_line, name_size, file_size = _DESCRIPTION.unpack_from(descriptions, at)
            name_at = at + _DESCRIPTION.size
            file_at, at = name_at + name_size, name_at + name_size + file_size
            if at <= len(descriptions) and key not in _GAPS:
                name = text(descriptions[name_at:file_at])
                self._name(self.module(key), name, descriptions[file_at:at], first_line)

    def add_evaluator(self, found: PythonEvaluator) -> None:
        self._evaluators[found.identity or found.path.removesuffix(DELETED)] = found

    def evaluator_of(self, module: Module) -> PythonEvaluator | None:
        """Returns where the module runs Python's code, if its stacks should have Python frames."""
        return self._evaluators.get(module.identity) or self._evaluators.get(module.path)

    def hides(self, module: Module) -> bool:
        """Returns whether a caller in this module is left out of a stack with Python frames."""
        if module.load:
            return module.load.name.startswith(_TRAMPOLINE)
        is_interpreter = module.kind == Kind.FILE and _INTERPRETER.fullmatch(module.file_name)
        return bool(is_interpreter) and not self.shows_interpreter

    def _name(self, module: Module, name: str, path: bytes, first_line: int) -> None:
        if module.kind == Kind.PYTHON:
            # Before Python 3.11, only some descriptions of a method have its class.
            if len(name) <= len(module.function):
                return
            self._namesakes[module.name, module.function].remove(module)
        module.kind, module.why, module.where = Kind.PYTHON, None, ""
        module.function, module.path = name, path or b"<no file>"
        self._first_lines[module] = first_line
        self._namesakes[module.name, name].append(module)

    def tell_namesakes_apart(self) -> None:
        """Gives the functions that share a name and a file's name their folder or their line."""
        for namesakes in self._namesakes.values():
            by_path = defaultdict(list)
            for module in namesakes:
                by_path[module.path].append(module)
            depth = _parts_that_differ(list(by_path))
            for path, modules in by_path.items():
                folder = text(b"/".join(path.split(b"/")[-depth:-1]))
                for module in modules:
                    line = f"line {self._first_lines[module]}" if len(modules) > 1 else ""
                    module.where = ", ".join(filter(None, (folder, line)))


def _parts_that_differ(paths: list[bytes]) -> int:
    """Returns how many of their last components tell these different paths apart."""
    parts, depth = [path.split(b"/") for path in paths], 1
    while len({tuple(each[-depth:]) for each in parts}) < len(paths):
        depth += 1
    return depth

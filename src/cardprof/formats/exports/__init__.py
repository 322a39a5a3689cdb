"""The formats of `cardprof export`. Each file here is one, under the file's name.

A format has `write`, which returns whatever the user should know about its output. The command
prints that, with the notes about the recording. If the format has a place for text, `write` also
puts `output.notes_on` there, so that a loss stays with the file.
"""

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path

from cardprof.analysis.select.selection import Selection
from cardprof.results.result import Result

Writer = Callable[[Result, Selection, Path], list[str]]


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def writer(name: str) -> Writer:
    found: Writer = importlib.import_module(f"{__name__}.{name}").write
    return found

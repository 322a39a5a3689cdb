"""The tracks of `cardprof timeline`. Each file here is one, under the file's name.

A track has `VIEWS`, which gives each of its tables by name, the default first.
"""

import importlib
import pkgutil
from collections.abc import Callable, Mapping

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.table import Table
from cardprof.results.result import Result

# The last argument is the length of a row in nanoseconds, if the user has chosen one.
View = Callable[[Result, Selection, int | None], Table]


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def views(track: str) -> Mapping[str, View]:
    found: Mapping[str, View] = importlib.import_module(f"{__name__}.{track}").VIEWS
    return found

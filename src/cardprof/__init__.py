"""cardprof: a profiler for code that runs on accelerator cards.

    result = cardprof.record(["./program"])  # Or cardprof.open("run1").
    print(result.report())

The names in `__all__` are public, as are the command line, the .proto contracts and the stored
formats. Every module below this one is private. The agent imports this file on cards that lack the
host's dependencies, so the names are loaded only when they are used.
"""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.2.0"
__all__ = ["CardprofError", "Result", "Table", "capture", "open", "record"]

if TYPE_CHECKING:
    from cardprof.api import CardprofError, Result, Table, open, record
    from cardprof.common.capturing import capture
else:  # Hidden from type checkers, which would otherwise accept any name.

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'cardprof' has no attribute {name!r}")
        module = "cardprof.common.capturing" if name == "capture" else "cardprof.api"
        return getattr(importlib.import_module(module), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

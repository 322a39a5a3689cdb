"""The Python API. Only the names that `cardprof` itself exports are public."""

from cardprof.api.recording import record
from cardprof.api.result import Result, open
from cardprof.api.table import Table
from cardprof.common.errors import CardprofError

__all__ = ["CardprofError", "Result", "Table", "open", "record"]

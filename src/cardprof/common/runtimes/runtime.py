"""Describes one runtime that compiles code."""

from collections.abc import Mapping
from dataclasses import dataclass

NAMING = "names its code"


@dataclass(frozen=True)
class Runtime:
    name: str
    file_name: str  # A pattern for the file whose mapping shows that the runtime is loaded.
    variables: Mapping[str, str]
    effect: str = ""  # How the switch may change what is measured.
    is_option_list: bool = False  # The value is added to the user's instead of yielding to it.
    changes_code: bool = False  # The variables are then set only under `record --jit-lines`.
    uses_collector: bool = False
    advice: str = ""  # How a user switches it on, where the variables do not say it all.
    purpose: str = NAMING

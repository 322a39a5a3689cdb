"""The rules of `cardprof advise`. Each file here is one, under the file's name with hyphens.

A rule has `find(profile: Profile) -> Iterable[Finding]`, which is called once for each card. It
runs after every recording, so it must leave quickly when it has nothing to say, and import heavy
libraries only after that. If it cannot tell, it raises `NotChecked`. One that has
`MARKS_CODE = True` is also run for `annotate`, which shows it beside the instructions of its place.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Protocol, cast

from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile


class Rule(Protocol):
    def find(self, profile: Profile) -> Iterable[Finding]: ...


def names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> Rule:
    return cast(Rule, importlib.import_module(f"{__name__}.{name.replace('-', '_')}"))

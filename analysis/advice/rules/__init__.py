"""The rules of `cardprof advise`. Each file here is one, under the file's name with hyphens.

A rule has `find(profile: Profile) -> Iterable[Finding]`, which is called once for each card. It
runs after every recording, so it must leave quickly when it has nothing to say, and import heavy
libraries only after that. If it cannot tell, it raises `NotChecked`.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable

from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile

Rule = Callable[[Profile], Iterable[Finding]]


def names() -> list[str]:
    return [module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__)]


def load(name: str) -> Rule:
    find: Rule = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").find
    return find

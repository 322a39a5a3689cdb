"""The rules of `cardprof advise`. Each file here is one, under the file's name with hyphens.

A rule has `find(profile: Profile) -> Iterable[Finding]`, which is called once for each card. It
runs after every recording, so it must leave quickly when it has nothing to say, and import heavy
libraries only after that. If it cannot tell, it raises `NotChecked`. One that has
`MARKS_CODE = True` is also run for `annotate`, which shows it beside the instructions of its place.
One that has `JUDGES_HOST = True` is not run for a sweep, whose host program is cardprof's own.
One that has `JUDGES_JOB = True` looks at all cards together, and is called for only the first.

The rules for a GPU are in its vendor's folder `rules`. They run only for a card that sampled that
vendor's GPUs, and also for `annotate`.
"""

import importlib
import pkgutil
from collections.abc import Iterable
from typing import Protocol, cast

from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.advice.profile import Profile
from cardprof.common import vendors


class Rule(Protocol):
    def find(self, profile: Profile) -> Iterable[Finding]: ...


class _VendorsRule:
    """Stands for the rule of one name in the folder of whichever vendor a card's GPUs have."""

    MARKS_CODE = True

    def __init__(self, name: str) -> None:
        self._name = name

    def find(self, profile: Profile) -> Iterable[Finding]:
        gpu = profile.card.index.summary.gpu
        if not (gpu and (vendor := vendors.named(gpu.vendor))):
            return ()
        package = vendor.module("rules").__name__
        return _module(package, self._name).find(profile) if self._name in _in(package) else ()


def names() -> list[str]:
    packages = [__name__, *(vendor.module("rules").__name__ for vendor in vendors.every())]
    return sorted({name for package in packages for name in _in(package)})


def load(name: str) -> Rule:
    return _module(__name__, name) if name in _in(__name__) else _VendorsRule(name)


def _in(package: str) -> list[str]:
    """Returns the names of the rules in a package."""
    modules = pkgutil.iter_modules(importlib.import_module(package).__path__)
    return [module.name.replace("_", "-") for module in modules]


def _module(package: str, name: str) -> Rule:
    return cast(Rule, importlib.import_module(f"{package}.{name.replace('-', '_')}"))

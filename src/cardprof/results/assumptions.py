"""Files that the user vouches for, where a recording does not say which build ran."""

import os
from itertools import takewhile
from pathlib import Path

from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.text import text
from cardprof.host.search_settings import Assumption
from cardprof.results.result import Result
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.search.fit import misfit

# A 64-bit Linux also runs the programs of its 32-bit forerunner.
_ELF_MACHINES = {"x86_64": (62, 3), "aarch64": (183, 40)}


def assume(result: Result, path: Path) -> Assumption:
    """Returns the assumption that this file is one of the result's modules.

    The module is the one of the file's name. A file of no module's name stands for the only one
    that it fits. Raises CardprofError if there is no such module, or the file cannot be it.
    """
    try:
        return _assume(result, path)
    except (CardprofError, DamagedFile) as error:
        raise CardprofError(f"cannot assume {path}: {error}") from None
    except OSError as error:
        raise CardprofError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise CardprofError(f"cannot assume {path}: it needs a UTF-8 path") from None


def check_consistent(assumptions: tuple[Assumption, ...]) -> None:
    """Raises CardprofError if one module is assumed to be two builds, whose names would mix."""
    first_for: dict[str, Assumption] = {}
    for assumption in assumptions:
        if (first := first_for.setdefault(assumption.mapped, assumption)).build != assumption.build:
            raise CardprofError(
                f"{assumption.mapped} cannot be both {first.file} and {assumption.file}, which are "
                "different builds; --reset-search-dirs forgets what was assumed before"
            )


def _assume(result: Result, path: Path) -> Assumption:
    if not path.is_file():
        raise CardprofError("it is not a regular file")
    file = ElfFile(path)
    architectures = {
        module: card.index.summary.architecture
        for card in result.cards
        for module in card.index.modules
        if module.kind == Kind.FILE
    }
    names = {os.fsencode(path.name), os.fsencode(path.resolve().name)}
    namesakes = [module for module in architectures if module.file_name in names]
    problems = {
        module: _problem(file, module, architectures[module])
        for module in namesakes or architectures
        if not module.identity
    }
    fitting = [module for module, problem in problems.items() if not problem]
    if not fitting:
        raise CardprofError(_why_none_fits(namesakes, problems))
    absolute = os.path.abspath(path).encode().decode()
    return Assumption(text(_closest(fitting, absolute).path), absolute, file.identity)


def _problem(file: ElfFile, module: Module, architecture: str) -> str:
    if file.headers.machine not in _ELF_MACHINES.get(architecture, [file.headers.machine]):
        return f"it is not built for {architecture}"
    return misfit(file, module)


def _why_none_fits(namesakes: list[Module], problems: dict[Module, str]) -> str:
    if not problems:
        which = namesakes[0].name if namesakes else "each program and library"
        return (
            f"the recording says which build of {which} ran, and a file of that build needs only "
            "--search-dir"
        )
    if namesakes or len(problems) == 1:
        module, problem = next(iter(problems.items()))
        return f"it cannot be the {module.name} that ran: {problem}"
    return "no code that `cardprof why` calls unidentified has its name or fits it"


def _closest(modules: list[Module], path: str) -> Module:
    """Returns the module whose path ends most like this one. Raises CardprofError for a tie."""

    def shared_parts(module: Module) -> int:
        parts = zip(text(module.path).split("/")[::-1], path.split("/")[::-1], strict=False)
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], parts))

    most = max(map(shared_parts, modules))
    best = {module.path: module for module in modules if shared_parts(module) == most}
    if len(best) > 1:
        first, second, *_ = map(text, best)
        raise CardprofError(
            f"it fits both {first} and {second}; give it a path that ends as the right one's does"
        )
    return next(iter(best.values()))

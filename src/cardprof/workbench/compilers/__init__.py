"""The compilers of `cardprof compile`. Each file here is one, under the name that --target gives.

A compiler has `build(order: Order) -> Iterable[Built]`. It raises CardprofError if the source does
not compile, or if a program that it needs is missing.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.trials import build_logs
from cardprof.host import programs
from cardprof.workbench.sources import KernelFile


@dataclass(frozen=True)
class Order:
    """One file to compile for one target."""

    path: Path
    file: KernelFile
    defines: dict[str, str]
    chip: str
    group_size: int | None  # For the occupancy.
    is_kept: bool  # Whether the user gets the binary, which should then have lines.
    scratch: Path

    @property
    def words(self) -> list[str]:
        """The options, as every compiler takes them."""
        defines = (f"-D{name}={value}" for name, value in self.defines.items())
        return [*self.file.options, *defines, *(f"-I{each}" for each in self.file.include_dirs)]

    def run(self, *command: str | Path) -> str:
        """Returns a compiler's log, or raises its first error."""
        has_succeeded, log = programs.run(*command, directory=self.scratch)
        if not has_succeeded:
            raise CardprofError(build_logs.first_error(log, self.file.name))
        return log


@dataclass
class Kernel:
    """What a compiler says of a kernel. None means that it does not."""

    name: str
    registers: int | None = None
    scalar_registers: int | None = None
    spill_bytes: int | None = None
    private_bytes: int | None = None
    shared_bytes: int | None = None
    simd_width: int | None = None
    code_bytes: int | None = None
    occupancy: float | None = None


@dataclass
class Built:
    kernels: list[Kernel]
    binary: bytes
    notes: list[str] = field(default_factory=list)
    device: str = ""  # Of this machine's, if it was built for one.
    failure: str = ""


def names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(__path__)]


def compiler(name: str) -> Callable[[Order], Iterable[Built]]:
    module = importlib.import_module(f"{__name__}.{name}")
    found: Callable[[Order], Iterable[Built]] = module.build
    return found

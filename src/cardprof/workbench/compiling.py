"""Compiles a kernel's file for several targets, and puts their figures side by side."""

import dataclasses
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from cardprof.analysis.table import Column, Table, Unit
from cardprof.common.atomic import write_atomically
from cardprof.common.errors import CardprofError, UsageError
from cardprof.workbench import arguments, compilers, formulas, sources
from cardprof.workbench.compilers import Built, Order

_OWN_RUNTIMES = "opencl"
_BINARY_MODE = 0o644
_COLUMNS = [
    Column("registers", "Registers", Unit.COUNT),
    Column("spill_bytes", "Spills", Unit.BYTES),
    Column("shared_bytes", "Shared", Unit.BYTES),
    Column("simd_width", "SIMD", Unit.COUNT),
    Column("code_bytes", "Code", Unit.BYTES),
    Column("occupancy", "Occupancy", Unit.SHARE),
    Column("target", "Target"),
    Column("name", "Kernel"),
]


@dataclasses.dataclass(frozen=True)
class Compilation:
    """What `cardprof compile` is asked for, with a field for each flag."""

    path: Path
    targets: Sequence[str]
    defines: Sequence[str] = ()
    include_dirs: Sequence[Path] = ()
    options: Sequence[str] = ()
    local_size: str | None = None
    output: Path | None = None

    def table(self, progress: Callable[[str], None]) -> Table:
        """Returns a row for each kernel and target. A target that fails is among the failures."""
        table, binaries = Table(list(_COLUMNS), []), []
        for target, built in self._builds(progress):
            if built.failure:
                table.failures.append(f"{built.device or target}: {built.failure}")
                continue
            where = {"target": target, "device": built.device or None}
            table.rows += [dataclasses.asdict(kernel) | where for kernel in built.kernels]
            table.notes += [note for note in built.notes if note not in table.notes]
            binaries.append((target, built.binary))
        table.rows.sort(key=lambda row: row["name"])
        if any(row["device"] for row in table.rows):
            table.columns.append(Column("device", "Device"))
        if binaries and not table.rows:
            table.notes = [f"{self.path} has no kernels. A template must be instantiated in it."]
        seen: Counter[str] = Counter()
        for target, binary in binaries if self.output else ():
            seen[target] += 1
            target += f"-{seen[target]}" if seen[target] > 1 else ""
            path = self._path_for(target, is_alone=len(binaries) + len(table.failures) == 1)
            write_atomically(path, binary, _BINARY_MODE)
            table.notes.append(f"`cardprof annotate --binary {path} --all-kernels` lists its code.")
        return table

    def _builds(self, progress: Callable[[str], None]) -> Iterator[tuple[str, Built]]:
        targets = list(map(_parsed, formulas.alternatives(",".join(self.targets))))
        if not targets:
            raise UsageError("give a --target")
        file = sources.read(self.path, self.include_dirs, self.options)
        if self.output and self.output.exists() and self.output.samefile(self.path):
            raise UsageError("-o names the source itself; choose another file")
        defines = arguments.assignments("-D", self.defines, default="1")
        group_size = self._group_size()
        for vendor, chip in dict.fromkeys(targets):
            target = f"{vendor}:{chip}" if chip else vendor
            progress(f"compiling for {target}")
            with TemporaryDirectory(prefix="cardprof-compile-") as scratch:
                is_kept = self.output is not None
                order = Order(self.path, file, defines, chip, group_size, is_kept, Path(scratch))
                try:
                    for built in compilers.compiler(vendor)(order):
                        yield target, built
                except CardprofError as error:
                    yield target, Built([], b"", failure=str(error))

    def _group_size(self) -> int | None:
        if self.local_size is None:
            return None
        if not re.fullmatch(r"[1-9]\d{0,5}([xX][1-9]\d{0,5}){0,2}", self.local_size.strip()):
            raise UsageError("--local takes one size, such as 256 or 16x16")
        return math.prod(map(int, self.local_size.lower().split("x")))

    def _path_for(self, target: str, is_alone: bool) -> Path:
        assert self.output
        word = re.sub(r"[^\w.]+", "-", target).strip("-")
        return self.output if is_alone else self.output.with_stem(f"{self.output.stem}.{word}")


def _parsed(target: str) -> tuple[str, str]:
    """Returns a target's vendor and chip."""
    vendor, _, chip = (part.strip().lower() for part in target.partition(":"))
    is_chip = re.fullmatch(r"\w[\w.:+-]*", chip)
    if vendor not in compilers.names() or not (is_chip or vendor == _OWN_RUNTIMES):
        raise UsageError(
            f"{target} is no target; give VENDOR:CHIP, such as intel:dg2, amd:gfx90a or "
            f"nvidia:sm_90, or {_OWN_RUNTIMES} for this machine's runtimes"
        )
    return vendor, chip

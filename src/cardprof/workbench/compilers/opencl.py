"""Compiles with this machine's own OpenCL runtimes. The chip is part of a device's name."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.common.trials import reports
from cardprof.proto.trials_pb2 import Compiled, Define, Job, Source, Trial
from cardprof.symbols.code import machine_code
from cardprof.symbols.code.program_binary import Form, pieces_of
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.naming.demangle import kernel_name
from cardprof.workbench.compilers import Built, Kernel, Order
from cardprof.workbench.stage import run_here

_FIGURES = ("registers", "spill_bytes", "private_bytes", "shared_bytes")
_MEANING = (
    "For opencl, the code is that of the runtime's binary. A runtime may compile a kernel again "
    "for the work-group size of a launch."
)


def build(order: Order) -> Iterator[Built]:
    if order.file.language not in (Source.OPENCL_C, Source.SPIRV):
        raise CardprofError("an OpenCL runtime takes only OpenCL and SPIR-V")
    source = order.file.add_to(order.scratch, is_for_card=False)
    trial = Trial(defines=[Define(name=name, value=value) for name, value in order.defines.items()])
    job = Job(task=Job.COMPILE, sources=[source], trials=[trial], device=order.chip)
    (path := order.scratch / "job").write_bytes(job.SerializeToString())
    lines: list[bytes] = []
    run_here(path, lines.append)
    for report in filter(None, map(reports.from_line, lines)):
        if report.error:
            raise CardprofError(report.error)
        yield _built(report.compiled)


def _built(compiled: Compiled) -> Built:
    sizes, kernels = _code_sizes(compiled.binary), []
    for entry in compiled.kernels:
        said = {field.name: value for field, value in entry.resources.ListFields()}
        kernel = Kernel(entry.name, **{key: said.get(key) for key in _FIGURES})
        name = re.escape(entry.name)
        if lanes := re.search(
            rf'Kernel ["<]{name}[">] was \w+ vectorized(?: \((\d+)\))?', compiled.log
        ):
            kernel.simd_width = int(lanes[1] or 1)
        kernel.code_bytes = sizes.get(entry.name)
        kernels.append(kernel)
    return Built(kernels, compiled.binary, [_MEANING], compiled.device, compiled.failure)


def _code_sizes(binary: bytes) -> dict[str, int]:
    """Returns the size of each kernel's largest function. Runtimes make several of each."""
    sizes: dict[str, int] = {}
    with suppress(DamagedFile):  # Then it is of a kind that cardprof cannot read.
        for piece in (piece for piece in pieces_of(binary) if piece.form == Form.ELF):
            for code in machine_code.of_file(ElfFile(Path(), piece.content)):
                for symbol in code.all_symbols():
                    name = kernel_name(symbol.name)
                    sizes[name] = max(sizes.get(name, 0), symbol.end - symbol.start)
    return sizes

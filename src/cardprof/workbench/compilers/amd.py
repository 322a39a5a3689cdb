"""Compiles OpenCL for AMD's GPUs, with clang and AMD's device libraries."""

import glob
import os
import re
from collections.abc import Iterator

from cardprof.common.errors import CardprofError
from cardprof.host import programs
from cardprof.proto.trials_pb2 import Source
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.vendors.amd import code_objects
from cardprof.vendors.amd.code import LLVM_FOLDERS
from cardprof.workbench.compilers import Built, Kernel, Order

_LIBRARIES = ("/usr/lib/*/amdgcn/bitcode", "/usr/lib/llvm-*/lib/clang/*/amdgcn/bitcode")
_MOST_WAVES = {"gfx90a|gfx9[45]": 8, "gfx[6-9]": 10, "gfx101": 20, "gfx1": 16}  # Of a SIMD unit.
_WAVES = re.compile(r"Function Name: (\S+)(?:.*\n)+?.*Occupancy \[waves/SIMD\]: (\d+)")
_MEANING = (
    "For AMD, registers are a work-item's vector registers, and spills are all the scratch memory "
    "of a work-item that spills. Occupancy is clang's."
)


def build(order: Order) -> Iterator[Built]:
    if order.file.language != Source.OPENCL_C:
        raise CardprofError("only OpenCL source can be compiled for AMD's chips")
    clang = programs.required("clang", "install it, as from Debian's clang-15", LLVM_FOLDERS)
    command = [clang, "--target=amdgcn-amd-amdhsa", f"-mcpu={order.chip}", "-O3", *_libraries()]
    command += ["-gline-tables-only", "-Rpass-analysis=kernel-resource-usage", *order.words]
    try:
        log = order.run(*command, "-x", "cl", order.path.absolute(), "-o", "out")
    except CardprofError as error:
        raise _with_remedy(error, order.chip) from None
    file = ElfFile(order.scratch / "out", (order.scratch / "out").read_bytes())
    sizes = {function.name: len(function.code) for function in code_objects.functions(file)}
    waves = {name: int(count) for name, count in _WAVES.findall(log)}
    most = next((most for chips, most in _MOST_WAVES.items() if re.match(chips, order.chip)), 0)
    kernels = []
    for said in code_objects.metadata(file).get("amdhsa.kernels", ()):
        name, scratch_bytes = said[".name"], said[".private_segment_fixed_size"]
        has_spills = said.get(".vgpr_spill_count") or said.get(".sgpr_spill_count")
        kernel = Kernel(
            name,
            registers=said[".vgpr_count"],
            scalar_registers=said[".sgpr_count"],
            spill_bytes=scratch_bytes if has_spills else 0,
            private_bytes=scratch_bytes,
            shared_bytes=said[".group_segment_fixed_size"],
            simd_width=said[".wavefront_size"],
            code_bytes=sizes.get(name.encode()),
            occupancy=min(waves[name] / most, 1) if most and name in waves else None,
        )
        kernels.append(kernel)
    yield Built(kernels, file.content or b"", [_MEANING])


def _libraries() -> list[str]:
    """clang finds those of ROCm by itself, but not always those of a distribution."""
    if "ROCM_PATH" in os.environ or os.path.isdir("/opt/rocm"):
        return []
    found = sorted(path for pattern in _LIBRARIES for path in glob.glob(pattern))
    return [f"--rocm-device-lib-path={path}" for path in found[:1]]


def _with_remedy(error: CardprofError, chip: str) -> CardprofError:
    if "invalid target ID" in str(error) or "device library for" in str(error):
        return CardprofError(
            f"clang or its device libraries do not know the chip {chip}; `clang "
            "--target=amdgcn-amd-amdhsa --print-supported-cpus` lists its chips"
        )
    if "ROCm device library" in str(error):
        return CardprofError("AMD's device libraries were not found; install rocm-device-libs")
    if "ld.lld" in str(error) or "unable to execute" in str(error):
        return CardprofError(f"{error}; install lld")
    return error

"""Compiles for NVIDIA's GPUs: CUDA with `nvcc` or NVRTC, and OpenCL with clang and `ptxas`."""

import os
import re
import sys
from collections.abc import Iterator

from cardprof.common.errors import CardprofError
from cardprof.common.nvidia import nvrtc, ptxas
from cardprof.common.trials import build_logs
from cardprof.host import programs
from cardprof.proto.trials_pb2 import Source
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.naming.demangle import demangle
from cardprof.vendors.nvidia import occupancy
from cardprof.vendors.nvidia.cubins import Cubin
from cardprof.workbench.compilers import Built, Kernel, Order

_WARP, _LARGEST_BLOCK = 32, 1024
_INSTALL = "run `pip install nvidia-cuda-nvcc`, or install the CUDA toolkit"
_OPENCL_LIBRARIES = [f"/usr/{each}/clc/nvptx64--nvidiacl.bc" for each in ("lib", "share", "lib64")]
_OLDEST_PTX_CHIP = "sm_50"  # Its PTX suits every later one.
_NOT_THE_DRIVER = (
    "NVIDIA's own OpenCL compiler is part of its driver, so this code is from clang and ptxas, and "
    "can differ. On a machine with the GPU, --target opencl gives the driver's figures."
)


def build(order: Order) -> Iterator[Built]:
    if not re.fullmatch(r"sm_\d{2,3}[af]?", order.chip):
        raise CardprofError(f"NVIDIA's chips are named like sm_90, not {order.chip}")
    if order.file.language == Source.SPIRV:
        raise CardprofError("NVIDIA's compilers do not take SPIR-V")
    is_opencl = order.file.language == Source.OPENCL_C
    cubin, log = _of_opencl(order) if is_opencl else _of_cuda(order)
    functions = Cubin(ElfFile(order.scratch / "out", cubin)).functions
    kernels = []
    for name, said in ptxas.resources(log).items():
        function = functions.get(name.encode())
        kernel = Kernel(
            demangle(name.encode()),
            registers=said.registers,
            spill_bytes=said.spill_bytes,
            private_bytes=said.private_bytes,
            shared_bytes=said.shared_bytes,
            simd_width=_WARP,
            code_bytes=function.size if function else None,
            occupancy=_occupancy(order, said.registers, said.shared_bytes),
        )
        kernels.append(kernel)
    blocks = f"blocks of {order.group_size}" if order.group_size else "the best size of block"
    meaning = (
        "For NVIDIA, registers are a thread's, and spills are the bytes that its code stores. "
        f"Occupancy is for {blocks}, without dynamic shared memory."
    )
    yield Built(kernels, cubin, [meaning, _NOT_THE_DRIVER] if is_opencl else [meaning])


def _folders() -> list[str]:
    wheels = [os.path.join(site, "nvidia/cu13/bin") for site in sys.path if site]
    return [*wheels, os.environ.get("CUDA_HOME", "/usr/local/cuda") + "/bin"]


def _of_cuda(order: Order) -> tuple[bytes, str]:
    """nvcc comes first, since it also takes a file that has host code."""
    options = [f"-arch={order.chip}", *order.words]
    if nvcc := programs.find("nvcc", _folders()):
        # nvcc splits values at commas, and hands its options to a shell.
        header = "".join(f"#define {name} {value}\n" for name, value in order.defines.items())
        (order.scratch / "defines.h").write_text(header)
        options = [each for each in options if not each.startswith(("-D", "-I"))]
        options += [each for each in order.file.options if each.startswith(("-D", "-I"))]
        for number, folder in enumerate(order.file.include_dirs):
            options.append(f"-I{_plain(order, folder, f'include{number}')}")
        source = _plain(order, order.path.absolute(), "source.cu")
        options += ["-include", "defines.h", "-x", "cu", source, "-o", "out"]
        log = order.run(nvcc, "-cubin", "-lineinfo", "-Xptxas", "-v", *options)
        return (order.scratch / "out").read_bytes(), log
    try:
        built = nvrtc.compile_source(order.file.content, str(order.path.absolute()), options)
    except CardprofError:
        raise CardprofError(f"neither nvcc nor NVRTC was found; {_INSTALL}") from None
    if not built.cubin:
        raise CardprofError(build_logs.first_error(built.log, order.file.name))
    return built.cubin, built.log


def _plain(order: Order, path: os.PathLike[str], link: str) -> str:
    """Returns the path, or a link to it if it has characters that a shell would act on."""
    if re.fullmatch(r"[\w/. +-]+", os.fspath(path)):
        return os.fspath(path)
    (order.scratch / link).symlink_to(path)
    return link


def _of_opencl(order: Order) -> tuple[bytes, str]:
    clang = programs.required("clang", "install it, as from Debian's clang-15")
    assembler = programs.required("ptxas", _INSTALL, _folders())
    if not (library := next(filter(os.path.isfile, _OPENCL_LIBRARIES), None)):
        raise CardprofError("OpenCL's built-in functions were not found; install libclc")
    command = [clang, "--target=nvptx64-nvidia-nvcl", f"-march={_OLDEST_PTX_CHIP}", "-O3", "-S"]
    command += ["-gline-directives-only", "-Xclang", "-mlink-builtin-bitcode", "-Xclang", library]
    command += ["-fno-dwarf-directory-asm"]
    order.run(*command, *order.words, "-x", "cl", order.path.absolute(), "-o", "out.ptx")
    ptx = order.scratch / "out.ptx"  # clang puts labels for its lines even within an instruction.
    ptx.write_bytes(re.sub(rb"(?m)^\$?L_*tmp\d+:$", b"", ptx.read_bytes()))
    log = order.run(assembler, "-v", "-lineinfo", f"-arch={order.chip}", "out.ptx", "-o", "out")
    return (order.scratch / "out").read_bytes(), log


def _occupancy(order: Order, registers: int, shared_bytes: int) -> float | None:
    if not (limits := occupancy.limits_of(order.chip)):
        return None
    sizes = [order.group_size] if order.group_size else range(_WARP, _LARGEST_BLOCK + 1, _WARP)
    fitting = [size for size in sizes if occupancy.fits(size, registers, shared_bytes, limits)]
    return max(
        (occupancy.theoretical(size, registers, shared_bytes, limits)[0] for size in fitting),
        default=0,
    )

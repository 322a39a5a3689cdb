"""Compiles OpenCL and SPIR-V for Intel's GPUs, with `ocloc`."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from cardprof.common.errors import CardprofError
from cardprof.common.text import text
from cardprof.host import programs
from cardprof.proto.trials_pb2 import Source
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.vendors.intel import binaries
from cardprof.workbench.compilers import Built, Kernel, Order

_USUAL_REGISTERS = 128  # A thread with twice as many takes the place of two.
_MEANING = (
    "For Intel, registers and spills are those of a hardware thread, which runs as many work-items "
    "as the SIMD width. Occupancy is given only for kernels without local memory."
)
_CHANGED = (
    "Intel's compiler made other code for {} when it was asked for lines. The binary has that "
    "code, and the figures are of the code without lines."
)


def build(order: Order) -> Iterator[Built]:
    if order.file.language not in (Source.OPENCL_C, Source.SPIRV):
        raise CardprofError("Intel's compiler takes only OpenCL and SPIR-V")
    file, log = _compiled(order, "zebin")
    codes = {kernel.name: kernel.code for kernel in binaries.kernels(file)}
    described = yaml.safe_load(binaries.description(file).rstrip(b"\0")) or {}
    entries = [each for each in described.get("kernels", ()) if not _is_internal(each["name"])]
    built = Built(
        [_kernel(entry, codes, log) for entry in entries], file.content or b"", [_MEANING]
    )
    if order.is_kept and order.file.language == Source.OPENCL_C:
        file, _ = _compiled(order, "zebin", "-g")
        if not file.has_dwarf:  # Some builds of ocloc cannot join the lines of several kernels.
            file, _ = _compiled(order, "patchtokens", "-g")
        built.binary = file.content or b""
        if changed := [text(k.name) for k in binaries.kernels(file) if codes.get(k.name) != k.code]:
            built.notes.append(_CHANGED.format(", ".join(changed)))
    yield built


def _is_internal(name: str) -> bool:
    return name.startswith("Intel_Symbol_Table")


def _compiled(order: Order, form: str, *more: str) -> tuple[ElfFile, str]:
    program = programs.required("ocloc", "install it, as from Debian's intel-opencl-icd")
    (order.scratch / "source").write_bytes(order.file.content)
    is_spirv = order.file.language == Source.SPIRV
    words = [*(order.file.options if is_spirv else order.words), *more]
    if is_spirv:
        command = [program, "compile", "-spirv_input"]
    else:
        command = [program, "compile"]
        words += ["-s", str(order.path.absolute())] if more else []
    command += ["-file", "source", "-device", order.chip, "--format", form]
    command += ["-options", " ".join(map(_quoted, words)), "-output", "out", "-output_no_suffix"]
    for earlier in order.scratch.glob("out*"):
        earlier.unlink()
    try:
        log = order.run(*command)
    except CardprofError as error:
        if "HW Info" not in str(error):
            raise
        raise CardprofError(
            f"ocloc does not know the chip {order.chip}; `ocloc compile --help` lists its chips"
        ) from None
    path = next(
        filter(lambda each: each.exists(), map(order.scratch.joinpath, ("out", "out.bin"))), None
    )
    if not (path and (content := path.read_bytes()).startswith(b"\x7fELF")):
        raise CardprofError(f"{order.chip} is a family of chips; name one, such as dg2 or pvc")
    return ElfFile(path, content), log


def _quoted(word: str) -> str:
    return re.sub(r"^(-I|-D\w+=|)(.* .*)", r'\1"\2"', word)


def _kernel(entry: dict[str, Any], codes: dict[bytes, bytes], log: str) -> Kernel:
    name, said = entry["name"], entry["execution_env"]
    buffers = entry.get("per_thread_memory_buffers", ())
    per_thread = sum(each["size"] for each in buffers if each["type"] == "scratch")
    has_spills = re.search(rf"kernel {re.escape(name)}\s.*spilled", log)
    kernel = Kernel(
        name,
        registers=said.get("grf_count"),
        spill_bytes=said.get("spill_size", per_thread if has_spills else 0),
        private_bytes=per_thread,
        shared_bytes=said.get("slm_size", 0),
        simd_width=said.get("simd_size"),
        code_bytes=len(codes[name.encode()]) if name.encode() in codes else None,
    )
    if kernel.registers and not kernel.shared_bytes:
        kernel.occupancy = min(_USUAL_REGISTERS / kernel.registers, 1)
    return kernel

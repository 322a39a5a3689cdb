"""Compiles CUDA with NVRTC, NVIDIA's compiler in a library. It needs no GPU."""

import ctypes
import glob
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from functools import cache
from typing import NamedTuple

from cardprof.common.errors import CardprofError
from cardprof.common.text import text

_IN_WHEELS = ("nvidia/cu13", "nvidia/cuda_nvrtc", "nvidia/cuda_runtime")
_MAJOR_VERSIONS = (13, 12, 11)
_FIRST_WITH_CACHE = (12, 9)
MISSING = "run `pip install nvidia-cuda-nvrtc` beside cardprof, or install the CUDA toolkit"


class Compilation(NamedTuple):
    cubin: bytes  # Empty if it failed.
    log: str
    mangled: dict[str, str]  # By the names that were asked for.


def _roots() -> Iterator[str]:
    """Yields the folders that may have NVIDIA's libraries and headers below them."""
    yield from (os.path.join(site, wheel) for site in sys.path if site for wheel in _IN_WHEELS)
    yield from filter(None, (os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH")))
    yield "/usr/local/cuda"


@cache
def _library(newest: int) -> ctypes.CDLL:
    folders = [*(os.path.join(root, name) for root in _roots() for name in ("lib", "lib64")), ""]
    for major in (major for major in _MAJOR_VERSIONS if major <= newest):
        for folder in folders:
            with suppress(OSError):
                library = ctypes.CDLL(os.path.join(folder, f"libnvrtc.so.{major}"))
                # NVRTC loads this by its bare name, which a wheel's folder does not answer to.
                for path in glob.glob(f"{glob.escape(folder)}/libnvrtc-builtins.so.{major}.*")[:1]:
                    ctypes.CDLL(path)
                return library
    raise CardprofError(f"no NVRTC was found for CUDA {newest} or earlier; {MISSING}")


def compile_source(
    source: bytes,
    name: str,
    options: Sequence[str],
    kernels: Sequence[str] = (),
    newest: int = _MAJOR_VERSIONS[0],
) -> Compilation:
    """Returns the cubin, with lines. `newest` is the major version of CUDA that must load it.

    `kernels` are spelt as in C++, and templates among them are instantiated.
    """
    nvrtc, program = _library(newest), c_void_p()
    headers = (os.path.join(root, "include") for root in _roots())
    options = [*options, *(f"-I{folder}" for folder in filter(os.path.isdir, headers))]
    options += ["-lineinfo", "--ptxas-options=-v"]
    major, minor = c_int(), c_int()
    nvrtc.nvrtcVersion(byref(major), byref(minor))
    if (major.value, minor.value) >= _FIRST_WITH_CACHE:  # A build from the cache has no log.
        options.append("--no-cache")
    if nvrtc.nvrtcCreateProgram(byref(program), source, os.fsencode(name), 0, None, None):
        raise CardprofError("NVRTC could not start")

    def fetched(what: str) -> bytes:
        size = c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, byref(size))
        content = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, content)
        return content.raw

    try:
        for kernel in kernels:
            nvrtc.nvrtcAddNameExpression(program, kernel.encode())
        words = (c_char_p * len(options))(*map(os.fsencode, options))
        has_failed = nvrtc.nvrtcCompileProgram(program, len(options), words)
        log = text(fetched("ProgramLog").rstrip(b"\0"))
        if has_failed:
            return Compilation(b"", log, {})
        mangled = {}
        for kernel in kernels:
            lowered = c_char_p()
            nvrtc.nvrtcGetLoweredName(program, kernel.encode(), byref(lowered))
            mangled[kernel] = text(lowered.value or b"")
        return Compilation(fetched("CUBIN"), log, mangled)
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))

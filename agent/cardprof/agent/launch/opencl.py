"""Chooses how the OpenCL shim gets into a program: as a layer, or in front of the loader."""

import os
import re
import struct
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress

from cardprof.common import runtimes
from cardprof.common.elf_identity import PT_DYNAMIC, PT_LOAD, ElfHeaders
from cardprof.common.errors import DamagedFile
from cardprof.common.native import native_path

_LOADER = b"libOpenCL.so.1"
_MAX_LOADER_BYTES = 4 << 20
_MAX_PART_BYTES = 65536
_DT_STRTAB, _DT_RUNPATH = 5, 29
_ELF_64 = b"\x7fELF\x02"


def server_variables() -> dict[str, str]:
    """Returns what loads the shim into a server, where it only announces compiled code."""
    return {"OPENCL_LAYERS": native_path(runtimes.OPENCL_LIBRARY)}


def variables(
    environment: Mapping[bytes, bytes], program: bytes, directory: bytes
) -> dict[bytes, bytes]:
    layer = os.fsencode(native_path(runtimes.OPENCL_LIBRARY))
    layers = [path for path in environment.get(b"OPENCL_LAYERS", b"").split(b":") if path]
    # The first is nearest to the driver, where it sees what other layers really ask for.
    chosen = {b"OPENCL_LAYERS": b":".join(dict.fromkeys([layer, *layers]))}
    front = os.fsencode(native_path(runtimes.OPENCL_FRONT))
    for path in _loaders(environment, program, directory):
        path = os.path.join(directory, path)
        if path == front or not (content := _read(path)).startswith(_ELF_64):
            continue
        if b"OPENCL_LAYERS" not in content:
            chosen[runtimes.LOADER_VARIABLE.encode()] = path
            folders = (os.path.dirname(front), environment.get(b"LD_LIBRARY_PATH"))
            chosen[b"LD_LIBRARY_PATH"] = b":".join(filter(None, folders))
        break
    return chosen


def _loaders(
    environment: Mapping[bytes, bytes], program: bytes, directory: bytes
) -> Iterator[bytes]:
    """In the dynamic linker's order. It cannot know the run paths of later programs."""
    if named := environment.get(runtimes.LOADER_VARIABLE.encode()):
        yield named
    for folder in filter(None, environment.get(b"LD_LIBRARY_PATH", b"").split(b":")):
        yield os.path.join(folder, _LOADER)
    search = [b""] if b"/" in program else environment.get(b"PATH", b"").split(b":")
    paths = (os.path.join(directory, folder, program) for folder in search)
    if path := next(filter(os.path.isfile, paths), None):
        origin = os.path.dirname(os.path.realpath(path))
        for folder in filter(None, _run_path(path).split(b":")):
            yield os.path.join(re.sub(rb"\$ORIGIN|\$\{ORIGIN\}", lambda _: origin, folder), _LOADER)
    if _LOADER in _read(b"/etc/ld.so.cache"):
        with suppress(OSError):
            listing = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, env={}).stdout
            yield from re.findall(rb"\s%s \(.*\) => (.*)" % re.escape(_LOADER), listing)


def _run_path(path: bytes) -> bytes:
    has_none = (OSError, DamagedFile, StopIteration, KeyError, OverflowError, struct.error)
    with suppress(*has_none), open(path, "rb") as file:
        headers = ElfHeaders.of(file.fileno())
        segments = headers.segments()
        dynamic = next(s for s in segments if s.type == PT_DYNAMIC and headers.wide)
        table = os.pread(file.fileno(), min(dynamic.file_size, _MAX_PART_BYTES), dynamic.offset)
        tags = dict(struct.iter_unpack(headers.order + "QQ", table))
        address = tags[_DT_STRTAB] + tags[_DT_RUNPATH]
        loads = (s for s in segments if s.type == PT_LOAD)
        home = next(s for s in loads if 0 <= address - s.address < s.file_size)
        text = os.pread(file.fileno(), _MAX_PART_BYTES, address - home.address + home.offset)
        return text.partition(b"\0")[0]
    return b""


def _read(path: bytes) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_MAX_LOADER_BYTES)
    return b""

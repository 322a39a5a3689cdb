"""Finds CUPTI, which comes with the CUDA toolkit or from PyPI, and seldom on the library path."""

import glob
import os
import sys
from collections.abc import Iterator, Mapping

from cardprof.common.nvidia import cupti

NAMES = (b"libcupti.so.13", b"libcupti.so.12")
_IN_WHEELS = (b"nvidia/cu13/lib", b"nvidia/cuda_cupti/lib")
_IN_TOOLKITS = (b"lib64", b"extras/CUPTI/lib64")


def _named(environment: Mapping[bytes, bytes], directory: bytes) -> bytes:
    """Returns the CUPTI that the user has named, which is empty if there is none."""
    path = environment.get(cupti.LIBRARY_VARIABLE.encode(), b"")
    return os.path.join(directory, path) if b"/" in path else path


def _find(environment: Mapping[bytes, bytes], program: bytes, directory: bytes) -> list[bytes]:
    """Returns the first CUPTI of each major version. Only the driver can tell which of them fits.

    One that was installed with the program comes first, because the program may load it later.
    """
    found: dict[bytes, bytes] = {}
    for folder in _folders(environment, program, directory):
        for name in NAMES:
            if os.path.isfile(path := os.path.join(directory, folder, name)) and b":" not in path:
                found.setdefault(name, path)
    return list(found.values())


def variables(
    environment: Mapping[bytes, bytes], program: bytes, directory: bytes
) -> dict[bytes, bytes]:
    """Returns the variables that tell the shim, or the helper, where CUPTI is."""
    if path := _named(environment, directory):
        return {cupti.LIBRARY_VARIABLE.encode(): path}
    paths = _find(environment, program, directory)
    return {cupti.FOUND_VARIABLE.encode(): b":".join(paths)} if paths else {}


def _folders(
    environment: Mapping[bytes, bytes], program: bytes, directory: bytes
) -> Iterator[bytes]:
    yield from filter(None, environment.get(b"LD_LIBRARY_PATH", b"").split(b":"))
    search = [b""] if b"/" in program else environment.get(b"PATH", b"").split(b":")
    paths = (os.path.join(directory, folder, program) for folder in search)
    sites = []
    if path := next(filter(os.path.isfile, paths), None):
        sites = glob.glob(glob.escape(os.path.dirname(path)) + b"/../lib/python3*/site-packages")
    for site in (*sites, *(os.fsencode(p) for p in sys.path if os.path.isabs(p))):
        yield from (os.path.join(os.path.normpath(site), folder) for folder in _IN_WHEELS)
    roots = (environment.get(b"CUDA_HOME"), environment.get(b"CUDA_PATH"), b"/usr/local/cuda")
    yield from (os.path.join(root, folder) for root in roots if root for folder in _IN_TOOLKITS)

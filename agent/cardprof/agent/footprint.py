"""Keeps the agent small and quiet. Its entry points import this before gRPC."""

import ctypes
import importlib
import sys
from contextlib import suppress
from types import ModuleType

from cardprof.common.environment import configure_grpc

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_libc = ctypes.CDLL(None)


class _Deferred(ModuleType):
    """Stands in for a module, and imports it only if something in it is used."""

    def __getattr__(self, name: str) -> object:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def shrink() -> None:
    """Configures gRPC, keeps it from loading what it does not need, and tunes malloc."""
    configure_grpc()
    # gRPC has its own TLS, but imports these if it can. `ssl` alone maps 4 MB of OpenSSL.
    # `shutil` does the same with the last two.
    for unused in ("ssl", "grpc_tools", "grpc_reflection", "bz2", "lzma"):
        sys.modules.setdefault(unused, None)  # type: ignore[arg-type]
    # gRPC always imports these, which take over 2 MB, but only its coroutines use them.
    for unused in ("asyncio", "grpc.aio", "grpc_health.v1._async"):
        sys.modules.setdefault(unused, _Deferred(unused))
    with suppress(AttributeError):  # Only glibc has these.
        # Otherwise each thread keeps the largest buffers that it ever freed.
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        # Otherwise the copies of each message would be given back, and be faulted in again.
        _libc.mallopt(_M_TRIM_THRESHOLD, 4 << 20)


def release_free_memory() -> None:
    """Gives the memory that malloc has kept back to Linux."""
    with suppress(AttributeError):
        _libc.malloc_trim(0)

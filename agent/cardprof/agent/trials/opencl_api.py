"""Calls OpenCL through its loader, so that a card needs no binding to be installed."""

import ctypes
import glob
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from cardprof.agent.trials.device import TrialFailed
from cardprof.common.errors import CardprofError
from cardprof.common.text import text

PLATFORM_NAME, DEVICE_NAME, DEVICE_TYPE, DEVICE_EXTENSIONS = 0x902, 0x102B, 0x1000, 0x1030
DEVICE_MEMORY, DEVICE_LOCAL_MEMORY, DEVICE_LARGEST_GROUP = 0x101F, 0x1023, 0x1004
DEVICE_IL_VERSION = 0x105B
GPU, ALL_DEVICES, PROFILING, READ_WRITE = 4, 0xFFFFFFFF, 2, 1
BINARY_SIZES, BINARIES, KERNEL_NAMES, BUILD_LOG = 0x1165, 0x1166, 0x1168, 0x1183
ARGUMENT_COUNT, ARGUMENT_SPACE, ARGUMENT_TYPE, ARGUMENT_NAME = 0x1191, 0x1196, 0x1198, 0x119A
GLOBAL, LOCAL, CONSTANT, PRIVATE = range(0x119B, 0x119F)
KERNEL_LARGEST_GROUP, KERNEL_REQUIRED_GROUP = 0x11B0, 0x11B1
KERNEL_LOCAL_MEMORY, KERNEL_PRIVATE_MEMORY = 0x11B2, 0x11B4
STARTED, ENDED = 0x1282, 0x1283

_ERRORS = {
    -4: "MEM_OBJECT_ALLOCATION_FAILURE",
    -5: "OUT_OF_RESOURCES",
    -6: "OUT_OF_HOST_MEMORY",
    -14: "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    -30: "INVALID_VALUE",
    -36: "INVALID_COMMAND_QUEUE",
    -38: "INVALID_MEM_OBJECT",
    -43: "INVALID_BUILD_OPTIONS",
    -50: "INVALID_ARG_VALUE",
    -51: "INVALID_ARG_SIZE",
    -53: "INVALID_WORK_DIMENSION",
    -54: "INVALID_WORK_GROUP_SIZE",
    -55: "INVALID_WORK_ITEM_SIZE",
    -59: "INVALID_OPERATION",
    -61: "INVALID_BUFFER_SIZE",
    -63: "INVALID_GLOBAL_WORK_SIZE",
}


class OpenclError(TrialFailed):
    def __init__(self, function: str, status: int) -> None:
        self.error = f"CL_{_ERRORS[status]}" if status in _ERRORS else f"error {status}"
        super().__init__(f"{function} failed with {self.error}")


def _loaders() -> Iterator[str]:
    """Yields the system's loader, and then pyopencl's, which finds the PoCL that pip installs."""
    yield "libOpenCL.so.1"
    for home in (os.path.join(site, "pyopencl") for site in sys.path if site):
        for path in glob.glob(f"{glob.escape(home)}/.libs/libOpenCL*"):
            os.environ["PYOPENCL_HOME"] = home
            yield path


@cache
def _loader() -> ctypes.CDLL:
    for path in _loaders():
        with suppress(OSError):
            library, count = ctypes.CDLL(path), c_uint32()
            if not library.clGetPlatformIDs(0, None, byref(count)) and count.value:
                return library
    raise CardprofError(
        "no OpenCL runtime was found; install the device's, or for the CPU one such as Debian's "
        "pocl-opencl-icd"
    )


def _words(arguments: tuple[Any, ...]) -> list[Any]:
    """ctypes would cut a plain integer to 32 bits. A whole word suits every integer argument."""
    return [c_size_t(each) if isinstance(each, int) else each for each in arguments]


def call(name: str, *arguments: Any) -> None:
    """Calls a function that returns its status, and raises OpenclError if it fails."""
    if status := getattr(_loader(), name)(*_words(arguments)):
        raise OpenclError(name, status)


def create(name: str, *arguments: Any) -> int:
    """Calls a function that returns a new object, and whose last argument takes the status."""
    function, status = getattr(_loader(), name), c_int32()
    function.restype = c_void_p
    handle: int = function(*_words(arguments), byref(status))
    if status.value:
        raise OpenclError(name, status.value)
    return handle


def ask(name: str, *question: int) -> bytes:
    """Returns the whole answer of one of the functions clGet...Info."""
    size = c_size_t()
    call(name, *question, 0, None, byref(size))
    answer = ctypes.create_string_buffer(size.value)
    if size.value:
        call(name, *question, size.value, answer, None)
    return answer.raw


def ask_number(name: str, *question: int) -> int:
    return int.from_bytes(ask(name, *question), sys.byteorder)


def ask_text(name: str, *question: int) -> str:
    return text(ask(name, *question).partition(b"\0")[0]).strip()


def _listed(name: str, *question: int) -> list[int]:
    count = c_uint32()
    try:
        call(name, *question, 0, None, byref(count))
    except OpenclError:  # A platform whose hardware is absent.
        return []
    handles = (c_void_p * count.value)()
    call(name, *question, count.value, handles, None)
    return list(handles)


def devices() -> dict[int, str]:
    """Returns each device's name with its platform's, by its handle. GPUs come first."""
    found = {
        device: f"{ask_text('clGetDeviceInfo', device, DEVICE_NAME)} "
        f"({ask_text('clGetPlatformInfo', platform, PLATFORM_NAME)})"
        for platform in _listed("clGetPlatformIDs")
        for device in _listed("clGetDeviceIDs", platform, ALL_DEVICES)
    }
    if not found:
        raise CardprofError("this machine's OpenCL runtimes have no device; `clinfo` may say why")
    order = sorted(found, key=lambda d: not ask_number("clGetDeviceInfo", d, DEVICE_TYPE) & GPU)
    return {device: found[device] for device in order}

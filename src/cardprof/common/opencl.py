"""Calls the machine's OpenCL runtimes, through ctypes and the standard library alone.

Use it only in a helper process, because a runtime's compiler or a kernel may crash.
"""

import ctypes
from ctypes import c_int32, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from cardprof.common.errors import CardprofError
from cardprof.common.text import text

PLATFORM_NAME = 0x902
DEVICE_TYPE, DEVICE_MAX_MEM_ALLOC_SIZE, DEVICE_NAME = 0x1000, 0x1010, 0x102B
PROGRAM_KERNEL_NAMES, PROGRAM_BUILD_LOG = 0x1168, 0x1183
KERNEL_WORK_GROUP_SIZE, KERNEL_COMPILE_WORK_GROUP_SIZE = 0x11B0, 0x11B1
KERNEL_LOCAL_MEM_SIZE, KERNEL_PRIVATE_MEM_SIZE = 0x11B2, 0x11B4
SPIRV_MAGIC = b"\x03\x02\x23\x07"

_ALL_TYPES, _CPU_TYPE = 0xFFFFFFFF, 2
_MOST_HANDLES = 256
_STATUSES = {
    -2: "DEVICE_NOT_AVAILABLE",
    -3: "COMPILER_NOT_AVAILABLE",
    -4: "MEM_OBJECT_ALLOCATION_FAILURE",
    -5: "OUT_OF_RESOURCES",
    -6: "OUT_OF_HOST_MEMORY",
    -11: "BUILD_PROGRAM_FAILURE",
    -14: "EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST",
    -19: "KERNEL_ARG_INFO_NOT_AVAILABLE",
    -30: "INVALID_VALUE",
    -36: "INVALID_COMMAND_QUEUE",
    -38: "INVALID_MEM_OBJECT",
    -42: "INVALID_BINARY",
    -43: "INVALID_BUILD_OPTIONS",
    -45: "INVALID_PROGRAM_EXECUTABLE",
    -46: "INVALID_KERNEL_NAME",
    -50: "INVALID_ARG_VALUE",
    -51: "INVALID_ARG_SIZE",
    -52: "INVALID_KERNEL_ARGS",
    -53: "INVALID_WORK_DIMENSION",
    -54: "INVALID_WORK_GROUP_SIZE",
    -55: "INVALID_WORK_ITEM_SIZE",
    -59: "INVALID_OPERATION",
    -61: "INVALID_BUFFER_SIZE",
    -63: "INVALID_GLOBAL_WORK_SIZE",
}


class OpenclError(CardprofError):
    """A call failed. `status` is OpenCL's number for why."""

    def __init__(self, function: str, status: int) -> None:
        name = f"CL_{_STATUSES[status]}" if status in _STATUSES else f"error {status}"
        super().__init__(f"{function} gave {name}")
        self.status = status


class BuildFailed(CardprofError):
    """A program does not build. The text is the compiler's log, if it wrote one."""


class DeviceEntry(NamedTuple):
    handle: int
    name: str
    platform: str
    is_cpu: bool


def _words(arguments: tuple[Any, ...]) -> list[Any]:
    """Every integer that OpenCL takes fits in one word, but ctypes would cut it to an int."""
    return [c_uint64(each) if isinstance(each, int) else each for each in arguments]


class Opencl:
    """The OpenCL loader. Handles are plain integers, and each failed call raises OpenclError."""

    def __init__(self) -> None:
        try:
            self.library = ctypes.CDLL("libOpenCL.so.1")
        except OSError:
            raise CardprofError(
                "OpenCL's loader libOpenCL.so.1 was not found; install a runtime, such as "
                "Debian's pocl-opencl-icd, or put its folder in LD_LIBRARY_PATH"
            ) from None

    def call(self, function: str, *arguments: Any) -> None:
        """Calls a function that returns its status."""
        if status := getattr(self.library, function)(*_words(arguments)):
            raise OpenclError(function, status)

    def create(self, function: str, *arguments: Any) -> int:
        """Calls a function that returns a handle. Leave out its last argument, the status."""
        status, creator = c_int32(), getattr(self.library, function)
        creator.restype = c_void_p
        handle: int | None = creator(*_words(arguments), ctypes.byref(status))
        if status.value or not handle:
            raise OpenclError(function, status.value)
        return handle

    def ask(self, function: str, *arguments: int) -> bytes:
        """Returns the answer of a clGet...Info function. Leave out its last three arguments."""
        size = c_uint64()
        self.call(function, *arguments, 0, None, ctypes.byref(size))
        answer = ctypes.create_string_buffer(size.value)
        if size.value:
            self.call(function, *arguments, size.value, answer, None)
        return answer.raw

    def ask_text(self, function: str, *arguments: int) -> str:
        return text(self.ask(function, *arguments).partition(b"\0")[0]).strip()

    def ask_number(self, function: str, *arguments: int) -> int:
        return int.from_bytes(self.ask(function, *arguments), "little")

    def devices(self) -> list[DeviceEntry]:
        """Returns the devices of all platforms, in the loader's order."""
        return [
            DeviceEntry(
                device,
                self.ask_text("clGetDeviceInfo", device, DEVICE_NAME),
                self.ask_text("clGetPlatformInfo", platform, PLATFORM_NAME),
                bool(self.ask_number("clGetDeviceInfo", device, DEVICE_TYPE) & _CPU_TYPE),
            )
            for platform in self._handles("clGetPlatformIDs")
            for device in self._handles("clGetDeviceIDs", platform, _ALL_TYPES)
        ]

    def context(self, device: int) -> int:
        return self.create("clCreateContext", None, 1, (c_uint64 * 1)(device), None, None)

    def build(self, context: int, device: int, content: bytes, options: bytes) -> int:
        """Returns the built program for some source or SPIR-V, or raises BuildFailed."""
        if content.startswith(SPIRV_MAGIC):
            try:
                program = self.create("clCreateProgramWithIL", context, content, len(content))
            except (OpenclError, AttributeError) as error:
                raise BuildFailed(f"this runtime does not take that SPIR-V: {error}") from None
        else:
            sources = (ctypes.c_char_p * 1)(content)
            program = self.create("clCreateProgramWithSource", context, 1, sources, None)
        try:
            self.call("clBuildProgram", program, 1, (c_uint64 * 1)(device), options, None, None)
        except OpenclError as error:
            log = self.build_log(program, device)
            self.call("clReleaseProgram", program)
            raise BuildFailed(log or str(error)) from None
        return program

    def build_log(self, program: int, device: int) -> str:
        return self.ask_text("clGetProgramBuildInfo", program, device, PROGRAM_BUILD_LOG)

    def kernel_names(self, program: int) -> list[str]:
        names = self.ask_text("clGetProgramInfo", program, PROGRAM_KERNEL_NAMES)
        return [name for name in names.split(";") if name]

    def _handles(self, function: str, *arguments: int) -> list[int]:
        handles, count = (c_uint64 * _MOST_HANDLES)(), c_uint32()
        try:
            self.call(function, *arguments, _MOST_HANDLES, handles, ctypes.byref(count))
        except OpenclError:  # That is how OpenCL says that there are none.
            return []
        return list(handles)[: count.value]

"""An NVIDIA GPU for the bench of `sweep`, through CUDA's driver API and NVRTC."""

import ctypes
import math
import struct
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from cardprof.agent.trials.device import (
    DeviceFault,
    Kernel,
    LocalMemory,
    Memory,
    NoSuchKernel,
    TrialFailed,
    Value,
)
from cardprof.common.errors import CardprofError
from cardprof.common.nvidia import nvrtc, ptxas
from cardprof.common.text import text
from cardprof.common.trials import build_logs
from cardprof.common.trials.value_types import ValueType
from cardprof.proto.trials_pb2 import Job, Parameter, Resources, Source, Trial

_MAJOR, _MINOR = 75, 76  # Attributes of a device.
_LARGEST_BLOCK, _STATIC_SHARED, _LOCAL, _REGISTERS, _MOST_DYNAMIC_SHARED = 0, 1, 3, 4, 8
_ALWAYS_SHARED = 48 << 10  # A kernel must ask for more.
_DEFAULT_BLOCKS = {1: (256,), 2: (16, 16), 3: (8, 8, 4)}
# An event's time is taken when the GPU gets to it. Work that keeps the GPU busy meanwhile lets the
# host queue the launch behind the event, so that the time holds none of the host's.
_DELAY_SOURCE = b"""extern "C" __global__ void cardprof_delay() {
    for (long long end = clock64() + 100000; clock64() < end;) {}
}"""


class CudaError(TrialFailed):
    """A function of the driver has failed."""


def open_device(job: Job) -> "CudaDevice":
    try:
        return CudaDevice(ctypes.CDLL("libcuda.so.1"), job.device, job.task == Job.TIME)
    except OSError:
        raise CardprofError(
            "a CUDA kernel needs an NVIDIA GPU, and this machine has no driver for one; use "
            "--card, or `cardprof compile`, which needs no GPU"
        ) from None
    except CudaError as error:
        raise CardprofError(f"cannot use the GPU: {error}; see `nvidia-smi`") from None


class CudaDevice:
    pads_three, caches_builds, note = False, False, ""

    def __init__(self, driver: ctypes.CDLL, wanted: str, is_timing: bool) -> None:
        self._driver, self._is_timing = driver, is_timing
        self._call("cuInit", 0)
        names = list(map(self._name_of, range(self._get(c_int, "cuDeviceGetCount"))))
        chosen = [n for n, name in enumerate(names) if wanted.casefold() in name.casefold()]
        if not chosen:
            raise CardprofError(f"no GPU matches --device {wanted}; try {', '.join(names)}")
        self.name, device = names[chosen[0]], self._get(c_int, "cuDeviceGet", chosen[0])
        self._call("cuCtxSetCurrent", self._get(c_void_p, "cuDevicePrimaryCtxRetain", device))
        self.memory_bytes = self._get(c_size_t, "cuDeviceTotalMem_v2", device)
        version = (self._get(c_int, "cuDeviceGetAttribute", n, device) for n in (_MAJOR, _MINOR))
        self._architecture = "-arch=sm_{}{}".format(*version)
        self._cuda_major = self._get(c_int, "cuDriverGetVersion") // 1000
        self._start, self._end = (self._get(c_void_p, "cuEventCreate", 0) for _ in range(2))
        self._kernels: dict[tuple[str, ...], Kernel] = {}
        self._modules: list[int] = []
        self._mangled: dict[int, str] = {}  # By function.
        delay = self._compile(_DELAY_SOURCE, "delay.cu", [], "cardprof_delay")
        if not delay.cubin:
            raise CardprofError(f"NVRTC cannot compile for {self.name}: {delay.log.strip()}")
        module = self._get(c_void_p, "cuModuleLoadData", delay.cubin)
        self._delay = self._get(c_void_p, "cuModuleGetFunction", module, b"cardprof_delay")

    def kernel(self, source: Source, trial: Trial) -> Kernel:
        options = [*source.options, *(f"-I{folder}" for folder in source.include_dirs)]
        options += [f"-D{define.name}={define.value}" for define in trial.defines]
        if (key := (source.file, trial.kernel, *options)) not in self._kernels:
            content = Path(source.file).read_bytes()
            built = self._compile(content, source.name, options, trial.kernel)
            if not built.cubin:
                if (plain := self._compile(content, source.name, options)).cubin:
                    if "<" in trial.kernel:
                        raise TrialFailed(build_logs.first_error(built.log, source.name))
                    raise NoSuchKernel(", ".join(ptxas.resources(plain.log)))
                failure = build_logs.first_error(plain.log, source.name)
                raise TrialFailed(f"it failed to build: {failure}")
            self._modules.append(module := self._get(c_void_p, "cuModuleLoadData", built.cubin))
            name = built.mangled[trial.kernel]
            function = self._get(c_void_p, "cuModuleGetFunction", module, name.encode())
            self._mangled[function] = name
            self._kernels[key] = Kernel(function, self._parameters(function), built.log)
        return self._kernels[key]

    def type_named(self, source: Source, trial: Trial, name: str) -> ValueType | None:
        return None

    def forget_builds(self) -> None:
        self._kernels.clear()
        while self._modules:
            self._call("cuModuleUnload", self._modules.pop())

    def allocate(self, size: int) -> Memory:
        return Memory(self._get(c_size_t, "cuMemAlloc_v2", size))

    def free(self, memory: Memory) -> None:
        self._call("cuMemFree_v2", memory.handle)

    def write(self, memory: Memory, content: bytes) -> None:
        self._call("cuMemcpyHtoD_v2", memory.handle, content, len(content))

    def read(self, memory: Memory, size: int) -> bytearray:
        content = bytearray(size)
        room = (ctypes.c_char * size).from_buffer(content)
        self._call("cuMemcpyDtoH_v2", room, memory.handle, size)
        return content

    def copy(self, target: Memory, source: Memory, size: int) -> None:
        self._call("cuMemcpyDtoD_v2", target.handle, source.handle, size)

    def launch(self, kernel: Kernel, values: Sequence[Value], trial: Trial) -> float:
        block = list(trial.local_size or _DEFAULT_BLOCKS[len(trial.global_size)])
        grid = [-(-whole // part) for whole, part in zip(trial.global_size, block, strict=True)]
        packed = list(map(_packed, values))
        pointers = (c_char_p * len(packed))(*packed)
        try:
            if trial.shared_bytes + self._attribute(kernel, _STATIC_SHARED) > _ALWAYS_SHARED:
                size = trial.shared_bytes
                self._call("cuFuncSetAttribute", kernel.handle, _MOST_DYNAMIC_SHARED, size)
            if self._is_timing:
                self._call("cuLaunchKernel", self._delay, 1, 1, 1, 1, 1, 1, 0, None, None, None)
            self._call("cuEventRecord", self._start, None)
            sizes = *(*grid, 1, 1)[:3], *(*block, 1, 1)[:3], trial.shared_bytes
            self._call("cuLaunchKernel", kernel.handle, *sizes, None, pointers, None)
        except CudaError as error:
            most = self._attribute(kernel, _LARGEST_BLOCK)
            hint = f"; a block may have at most {most} threads" if math.prod(block) > most else ""
            raise TrialFailed(f"the launch was refused: {error}{hint}") from None
        try:
            self._call("cuEventRecord", self._end, None)
            self._call("cuEventSynchronize", self._end)
            return 1e6 * float(self._get(c_float, "cuEventElapsedTime", self._start, self._end))
        except CudaError as error:
            raise DeviceFault(f"it failed on the device: {error}") from None

    def resources(self, kernel: Kernel, trial: Trial) -> Resources:
        found = ptxas.resources(kernel.log).get(self._mangled[kernel.handle]) or Resources()
        found.registers = self._attribute(kernel, _REGISTERS)
        found.shared_bytes = self._attribute(kernel, _STATIC_SHARED) + trial.shared_bytes
        found.private_bytes = self._attribute(kernel, _LOCAL)
        return found

    def _compile(
        self, content: bytes, name: str, options: list[str], *kernels: str
    ) -> nvrtc.Compilation:
        if not any(option.startswith(("-arch", "--gpu-architecture")) for option in options):
            options = [self._architecture, *options]
        return nvrtc.compile_source(content, name, options, kernels, self._cuda_major)

    def _parameters(self, function: int) -> list[Parameter] | None:
        """Returns each parameter with its size, which drivers tell from CUDA 12.4 on."""
        if not hasattr(self._driver, "cuFuncGetParamInfo"):
            return None
        found: list[Parameter] = []
        offset, size = c_size_t(), c_size_t()
        while not self._driver.cuFuncGetParamInfo(
            c_void_p(function), c_size_t(len(found)), byref(offset), byref(size)
        ):
            found.append(Parameter(bytes=size.value))
        return found

    def _attribute(self, kernel: Kernel, what: int) -> int:
        return self._get(c_int, "cuFuncGetAttribute", what, kernel.handle)

    def _name_of(self, number: int) -> str:
        name = ctypes.create_string_buffer(256)
        self._call("cuDeviceGetName", name, len(name), self._get(c_int, "cuDeviceGet", number))
        return f"{text(name.value)} (GPU {number})"

    def _get(self, kind: Any, name: str, *arguments: Any) -> int:
        """Calls a function whose first argument takes its answer, and returns that."""
        answer = kind()
        self._call(name, byref(answer), *arguments)
        value: int = answer.value
        return value

    def _call(self, name: str, *arguments: Any) -> None:
        words = [c_size_t(each) if isinstance(each, int) else each for each in arguments]
        if status := getattr(self._driver, name)(*words):
            error = c_char_p()
            self._driver.cuGetErrorName(status, byref(error))
            raise CudaError(text(error.value or b"error %d" % status))


def _packed(value: Value) -> bytes:
    if isinstance(value, LocalMemory):
        raise TrialFailed("CUDA has no local arguments; give dynamic shared memory with --shared")
    return struct.pack("P", value.handle) if isinstance(value, Memory) else value

"""An OpenCL device for the bench."""

import ctypes
import math
import os
import struct
import time
from collections.abc import Sequence
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from cardprof.agent.trials import opencl_api as cl
from cardprof.agent.trials import spirv
from cardprof.agent.trials.device import (
    DeviceFault,
    Kernel,
    LocalMemory,
    Memory,
    TrialFailed,
    Value,
)
from cardprof.agent.trials.opencl_programs import Programs
from cardprof.common.errors import CardprofError
from cardprof.common.trials.value_types import ELEMENTS, ValueType
from cardprof.proto.trials_pb2 import Job, Resources, Source, Trial

_POCL = "Portable Computing Language"
_LONGEST_PLACEHOLDER_NS = 3  # rusticl gives every command the times 0, 1, 2 and 3.
_HOST_CLOCK = (
    "The runtime gives no times, so these are from the host's clock, and include the launch's cost."
)
# It writes a type's size, its lanes, whether it has fractions, and whether it has a sign.
_PROBE = """
kernel void cardprof_probe(global int *facts) {{
    union {{ {0} whole; char bytes[sizeof({0})]; }} half_of_one, below_zero;
    half_of_one.whole = ({0})0.5f, below_zero.whole = min(({0})-1, ({0})0);
    int top = sizeof({0}) / vec_step({0}) - 1;
    facts[0] = sizeof({0}), facts[1] = vec_step({0});
    facts[2] = half_of_one.bytes[top] != 0, facts[3] = below_zero.bytes[top] != 0;
}}
"""


def open_device(job: Job) -> "OpenclDevice":
    devices, wanted = cl.devices(), job.device
    for handle, name in devices.items():
        if wanted.casefold() in name.casefold():
            return OpenclDevice(handle, name)
    raise CardprofError(f"no device matches --device {wanted}; try {', '.join(devices.values())}")


class OpenclDevice:
    pads_three = True

    def __init__(self, handle: int, name: str) -> None:
        self.name, self.note, self._handle = name, "", handle
        self.caches_builds = _POCL in name and os.environ.get("POCL_KERNEL_CACHE") != "0"
        self.memory_bytes = self._ask(cl.DEVICE_MEMORY)
        try:
            devices = byref(c_void_p(handle))
            self._context = cl.create("clCreateContext", None, 1, devices, None, None)
            self._queue = cl.create("clCreateCommandQueue", self._context, handle, cl.PROFILING)
        except cl.OpenclError as error:
            raise CardprofError(f"cannot use {name}: {error}") from None
        self.programs = Programs(self._context, handle)

    def kernel(self, source: Source, trial: Trial) -> Kernel:
        kernel = self.programs.kernel(self.programs.program(source, trial), trial.kernel)
        if source.language == Source.SPIRV and not any(p.name for p in kernel.parameters or ()):
            in_module = spirv.parameters(Path(source.file).read_bytes(), trial.kernel)
            if len(in_module) == len(kernel.parameters or ()):
                kernel.parameters = in_module
        return kernel

    def type_named(self, source: Source, trial: Trial, name: str) -> ValueType | None:
        if source.language != Source.OPENCL_C:
            return None
        if (program := self.programs.program(source, trial, _PROBE.format(name))).failure:
            return None
        facts = self.allocate(16)
        probe = self.programs.kernel(program, "cardprof_probe")
        self.launch(probe, [facts], Trial(global_size=[1], local_size=[1]))
        size, lanes, is_float, has_sign = struct.unpack("4i", self.read(facts, 16))
        self.free(facts)
        for candidate in (ValueType(element, lanes, lanes) for element in ELEMENTS):
            is_signed = not candidate.element.startswith("u")
            if (candidate.size, candidate.is_float, is_signed) == (size, is_float, has_sign):
                return candidate
        return None

    def forget_builds(self) -> None:
        self.programs.forget()

    def allocate(self, size: int) -> Memory:
        return Memory(cl.create("clCreateBuffer", self._context, cl.READ_WRITE, size, None))

    def free(self, memory: Memory) -> None:
        cl.call("clReleaseMemObject", memory.handle)

    def write(self, memory: Memory, content: bytes) -> None:
        self._enqueue("clEnqueueWriteBuffer", memory.handle, True, 0, len(content), content)

    def read(self, memory: Memory, size: int) -> bytearray:
        content = bytearray(size)
        room = (ctypes.c_char * size).from_buffer(content)
        self._enqueue("clEnqueueReadBuffer", memory.handle, True, 0, size, room)
        return content

    def copy(self, target: Memory, source: Memory, size: int) -> None:
        self._enqueue("clEnqueueCopyBuffer", source.handle, target.handle, 0, 0, size)
        cl.call("clFinish", self._queue)

    def launch(self, kernel: Kernel, values: Sequence[Value], trial: Trial) -> float:
        self._set_arguments(kernel, values)
        self._check_local_memory(kernel)
        sizes = trial.global_offset, trial.global_size, trial.local_size
        arrays = [(c_size_t * len(each))(*each) if each else None for each in sizes]
        event, before_ns = c_void_p(), time.monotonic_ns()
        try:
            launch = kernel.handle, len(trial.global_size), *arrays
            cl.call("clEnqueueNDRangeKernel", self._queue, *launch, 0, None, byref(event))
        except cl.OpenclError as error:
            hint = self._why_refused(kernel, trial)
            raise TrialFailed(f"the launch was refused with {error.error}{hint}") from None
        try:
            cl.call("clWaitForEvents", 1, byref(event))
            elapsed_ns = time.monotonic_ns() - before_ns
            question = "clGetEventProfilingInfo", event.value or 0
            start, end = (cl.ask_number(*question, what) for what in (cl.STARTED, cl.ENDED))
            cl.call("clReleaseEvent", event)
        except cl.OpenclError as error:
            raise DeviceFault(f"it failed on the device with {error.error}") from None
        if end <= _LONGEST_PLACEHOLDER_NS or end < start:
            self.note = _HOST_CLOCK
            return elapsed_ns
        return end - start

    def resources(self, kernel: Kernel, trial: Trial) -> Resources:
        return self.programs.resources(kernel, trial.kernel)

    def _ask(self, what: int) -> int:
        return cl.ask_number("clGetDeviceInfo", self._handle, what)

    def _ask_kernel(self, kernel: Kernel, what: int) -> bytes:
        return cl.ask("clGetKernelWorkGroupInfo", kernel.handle, self._handle, what)

    def _enqueue(self, name: str, *arguments: object) -> None:
        cl.call(name, self._queue, *arguments, 0, None, None)

    def _set_arguments(self, kernel: Kernel, values: Sequence[Value]) -> None:
        for number, value in enumerate(values):
            data = struct.pack("P", value.handle) if isinstance(value, Memory) else value
            given = (data.size, None) if isinstance(data, LocalMemory) else (len(data), data)
            try:
                cl.call("clSetKernelArg", kernel.handle, number, *given)
            except cl.OpenclError as error:
                name = (kernel.parameters or [])[number].name or f"number {number + 1}"
                raise TrialFailed(f"the argument {name} was refused with {error.error}") from None

    def _check_local_memory(self, kernel: Kernel) -> None:
        """Some runtimes crash instead of refusing too much of it."""
        (needed,) = struct.unpack("Q", self._ask_kernel(kernel, cl.KERNEL_LOCAL_MEMORY))
        if needed > (limit := self._ask(cl.DEVICE_LOCAL_MEMORY)):
            raise TrialFailed(
                f"it needs {needed:,} bytes of local memory, and the device has {limit:,}"
            )

    def _why_refused(self, kernel: Kernel, trial: Trial) -> str:
        """Returns a colon and the cause, if the sizes show one."""
        required = struct.unpack("3Q", self._ask_kernel(kernel, cl.KERNEL_REQUIRED_GROUP))
        (most,) = struct.unpack("Q", self._ask_kernel(kernel, cl.KERNEL_LARGEST_GROUP))
        local = trial.local_size
        if any(required) and (*local, 1, 1, 1)[:3] != required:
            return f": the kernel requires the local size {'x'.join(map(str, required))}"
        if math.prod(local) > most:
            return f": its work-groups may have at most {most:,} items"
        if any(whole % part for whole, part in zip(trial.global_size, local, strict=False)):
            return ": the local size does not divide the global size"
        return ""

"""Builds OpenCL programs for one device, and describes their kernels."""

import ctypes
import os
import re
from contextlib import suppress
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cardprof.agent.trials import opencl_api as cl
from cardprof.agent.trials.device import Kernel, NoSuchKernel, TrialFailed
from cardprof.common.nvidia import ptxas
from cardprof.common.trials import build_logs
from cardprof.proto.trials_pb2 import Parameter, Resources, Source, Trial

_SPACES = {cl.GLOBAL: Parameter.BUFFER, cl.CONSTANT: Parameter.BUFFER, cl.LOCAL: Parameter.LOCAL}
_RENAMED = "_cl_"  # PoCL puts this before any name that a built-in function has, such as `step`.


class Program(NamedTuple):
    handle: int
    log: str
    failure: str
    kernels: dict[str, Kernel]  # Those that have been made so far.

    @property
    def kernel_names(self) -> list[str]:
        names = cl.ask_text("clGetProgramInfo", self.handle, cl.KERNEL_NAMES)
        return list(filter(None, names.split(";")))

    @property
    def binary(self) -> bytes:
        size = cl.ask_number("clGetProgramInfo", self.handle, cl.BINARY_SIZES)
        content = ctypes.create_string_buffer(size)
        pointer = c_void_p(ctypes.addressof(content))
        cl.call("clGetProgramInfo", self.handle, cl.BINARIES, 8, byref(pointer), None)
        return content.raw


class Programs:
    """The builds so far, which are kept until `forget`."""

    def __init__(self, context: int, device: int) -> None:
        self._context, self._device = context, device
        self._built: dict[tuple[str, str, str], Program] = {}

    def program(self, source: Source, trial: Trial, appendix: str = "") -> Program:
        """Returns the build of a trial's source, with more text after it. It may have failed."""
        key = source.file, self._options(source, trial), appendix
        if key not in self._built:
            self._built[key] = self._build(source, *key[1:])
        return self._built[key]

    def kernel(self, program: Program, name: str) -> Kernel:
        if program.failure:
            raise TrialFailed(f"it failed to build: {program.failure}")
        if name not in program.kernels:
            known = program.kernel_names
            if not (spelt := next((n for n in (name, _RENAMED + name) if n in known), "")):
                raise NoSuchKernel(", ".join(known))
            handle = cl.create("clCreateKernel", program.handle, spelt.encode())
            count = cl.ask_number("clGetKernelInfo", handle, cl.ARGUMENT_COUNT)
            parameters = [_parameter(handle, number) for number in range(count)]
            program.kernels[name] = Kernel(handle, parameters, program.log)
        return program.kernels[name]

    def resources(self, kernel: Kernel, name: str) -> Resources:
        found = ptxas.resources(kernel.log).get(name) or Resources()
        question = "clGetKernelWorkGroupInfo", kernel.handle, self._device
        with suppress(cl.OpenclError):
            found.shared_bytes = cl.ask_number(*question, cl.KERNEL_LOCAL_MEMORY)
            found.private_bytes = cl.ask_number(*question, cl.KERNEL_PRIVATE_MEMORY)
        return found

    def forget(self) -> None:
        for program in self._built.values():
            for kernel in program.kernels.values():
                cl.call("clReleaseKernel", kernel.handle)
            cl.call("clReleaseProgram", program.handle)
        self._built.clear()

    def _options(self, source: Source, trial: Trial) -> str:
        words = [*source.options, "-cl-kernel-arg-info"]
        extensions = cl.ask_text("clGetDeviceInfo", self._device, cl.DEVICE_EXTENSIONS)
        if "cl_nv_compiler_options" in extensions:
            words.append("-cl-nv-verbose")
        if source.language == Source.OPENCL_C:
            words += [f"-I {_plain_path(folder)}" for folder in source.include_dirs]
            for define in trial.defines:
                value = f'"{define.value}"' if " " in define.value else define.value
                words.append(f"-D{define.name}={value}")
        return " ".join(words)

    def _build(self, source: Source, options: str, appendix: str) -> Program:
        content = Path(source.file).read_bytes()
        if source.language == Source.SPIRV:
            try:
                handle = cl.create("clCreateProgramWithIL", self._context, content, len(content))
            except (cl.OpenclError, AttributeError) as error:
                raise TrialFailed(f"the runtime does not take this SPIR-V: {error}") from None
        else:
            content += appendix.encode()
            parts = byref(c_char_p(content)), byref(c_size_t(len(content)))
            handle = cl.create("clCreateProgramWithSource", self._context, 1, *parts)
        failure = ""
        try:
            devices = byref(c_void_p(self._device))
            cl.call("clBuildProgram", handle, 1, devices, os.fsencode(options), None, None)
        except cl.OpenclError as error:
            failure = str(error)
        log = cl.ask_text("clGetProgramBuildInfo", handle, self._device, cl.BUILD_LOG)
        if failure and log:
            failure = build_logs.first_error(log, source.name)
        return Program(handle, log, failure, {})


@cache
def _plain_path(folder: str) -> str:
    """Returns a path to the folder without spaces or quotes, on which runtimes disagree."""
    if re.fullmatch(r"[\w/.+-]+", folder):
        return folder
    return f"/proc/{os.getpid()}/fd/{os.open(folder, os.O_PATH)}"


def _parameter(kernel: int, number: int) -> Parameter:
    question = "clGetKernelArgInfo", kernel, number
    try:
        return Parameter(
            name=cl.ask_text(*question, cl.ARGUMENT_NAME).removeprefix(_RENAMED),
            type=cl.ask_text(*question, cl.ARGUMENT_TYPE).rstrip("* "),
            space=_SPACES.get(cl.ask_number(*question, cl.ARGUMENT_SPACE), Parameter.VALUE),
        )
    except cl.OpenclError:  # SPIR-V need not say.
        return Parameter()

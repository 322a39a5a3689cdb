"""What the bench needs of a device. There is one implementation for each API."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from cardprof.common.trials.value_types import ValueType
from cardprof.proto.trials_pb2 import Job, Parameter, Resources, Source, Trial

_MODULES = {Source.CUDA: "cardprof.agent.gpu.nvidia.trial_device"}
_OPENCL = "cardprof.agent.trials.opencl"


class TrialFailed(Exception):
    """A trial cannot be built or run. Its text is the cause."""


class NoSuchKernel(TrialFailed):
    """The source compiles, but has no kernel of the trial's name."""


class DeviceFault(TrialFailed):
    """A kernel failed while it ran, after which the runtime cannot be trusted."""


class Memory(NamedTuple):
    handle: int


class LocalMemory(NamedTuple):
    size: int


Value = Memory | LocalMemory | bytes


@dataclass
class Kernel:
    handle: int
    parameters: list[Parameter] | None  # None if the runtime does not even say how many.
    log: str  # Of its build.


class Device(Protocol):
    name: str
    memory_bytes: int
    pads_three: bool  # Whether a vector of three takes the room of four.
    caches_builds: bool  # Whether another process can save it the time of a build.
    note: str  # Anything that a reader of its times should know, by now.

    def kernel(self, source: Source, trial: Trial) -> Kernel:
        """Returns a trial's kernel. Trials with the same source and defines share a build."""

    def type_named(self, source: Source, trial: Trial, name: str) -> ValueType | None:
        """Returns what a typedef of the source stands for, if that is a number or a vector."""

    def forget_builds(self) -> None: ...

    def allocate(self, size: int) -> Memory: ...

    def free(self, memory: Memory) -> None: ...

    def write(self, memory: Memory, content: bytes) -> None: ...

    def read(self, memory: Memory, size: int) -> bytearray: ...

    def copy(self, target: Memory, source: Memory, size: int) -> None: ...

    def launch(self, kernel: Kernel, values: Sequence[Value], trial: Trial) -> float:
        """Runs the kernel, and returns the nanoseconds that it took."""

    def resources(self, kernel: Kernel, trial: Trial) -> Resources:
        """Returns what the kernel used in its last launch."""


def open_device(job: Job) -> Device:
    """Returns the device that a job asks for, or raises CardprofError."""
    module = importlib.import_module(_MODULES.get(job.sources[0].language, _OPENCL))
    device: Device = module.open_device(job)
    return device

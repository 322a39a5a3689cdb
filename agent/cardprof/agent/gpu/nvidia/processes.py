"""Asks NVML which processes compute on a GPU, since its counters cover all of them."""

import os
import uuid
from collections.abc import Callable

import pynvml

from cardprof.common.errors import CardprofError
from cardprof.proto.raw_pb2 import GpuSampling

_NEED = "gpu-counters needs it to tell whether other processes use the GPU"


class Processes:
    def __init__(self, device: GpuSampling.Device, note: Callable[[str], None]) -> None:
        self._name, self._note, self._has_failed = device.name, note, False
        try:
            pynvml.nvmlInit()
            self._handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid.UUID(device.uuid)}")
        except pynvml.NVMLError_LibraryNotFound:
            raise CardprofError(
                f"NVML (libnvidia-ml.so.1) was not found, and {_NEED}; install that part of "
                "NVIDIA's driver, or give this container NVIDIA_DRIVER_CAPABILITIES=compute,utility"
            ) from None
        except pynvml.NVMLError as error:
            raise CardprofError(
                f"NVML cannot open {device.name} ({error}), and {_NEED}; check `nvidia-smi`"
            ) from None

    def pids(self) -> list[int]:
        """Returns those that have a context on the device now, apart from this one."""
        try:
            running = pynvml.nvmlDeviceGetComputeRunningProcesses(self._handle)
        except pynvml.NVMLError as error:
            if not self._has_failed:
                self._note(
                    f"NVML could not list the processes on {self._name} ({error}), so the counters "
                    "may hold another process's work."
                )
            self._has_failed = True
            return []
        return [process.pid for process in running if process.pid != os.getpid()]

"""NVIDIA, as the agent sees a vendor."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing

from cardprof.agent.gpu.nvidia import library
from cardprof.agent.gpu.nvidia.connection import Connection
from cardprof.agent.gpu.nvidia.sampling import GpuSampler
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.spool.journal import Journal
from cardprof.common.errors import CardprofError
from cardprof.common.native import native_path
from cardprof.common.nvidia import cupti
from cardprof.common.text import counted
from cardprof.proto.agent_pb2 import Check, EventList, Plan
from cardprof.proto.raw_pb2 import GpuSampling

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")
_NVRTC_SHIM = "libcardprof_nvrtc.so"
# A kernel from these caches would have no lines, and one that has them must not go into them.
_NO_CACHES = {b"CUPY_CACHE_IN_MEMORY": b"1", b"USE_PYTORCH_KERNEL_CACHE": b"0"}


class Nvidia:
    name = "nvidia"
    shims: Mapping[str, str] = dict.fromkeys(
        (cupti.INJECTION_VARIABLE, cupti.NVTX_VARIABLE), cupti.SHIM
    )
    driver_libraries: tuple[bytes, ...] = (b"libcuda.so", b"libnvidia-opencl.so")
    users_helper = "cardprof.agent.gpu.nvidia.users"

    def has_driver(self) -> bool:
        return any(map(os.path.exists, _DRIVER_FILES))

    def variables(
        self, environment: Mapping[bytes, bytes], program: bytes, directory: bytes
    ) -> dict[bytes, bytes]:
        return library.variables(environment, program, directory)

    def line_variables(self, environment: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        auditors = (os.fsencode(native_path(_NVRTC_SHIM)), environment.get(b"LD_AUDIT"))
        unset = {name: value for name, value in _NO_CACHES.items() if name not in environment}
        return unset | {b"LD_AUDIT": b":".join(filter(None, auditors))}

    def checks(self, surroundings: Surroundings) -> Iterator[Check]:
        try:
            devices = GpuSampling.FromString(_ask(surroundings, "sample")).devices
        except CardprofError as error:
            detail, _, fix = str(error).partition("; ")
            yield Check(name="GPU", status=Check.WARNING, detail=detail, fix=fix)
        else:
            names = ", ".join(device.name for device in devices)
            yield Check(name="GPU", detail=f"may trace and sample {names}")

    def events(self, pattern: str, surroundings: Surroundings) -> EventList:
        try:
            answer = EventList.FromString(_ask(surroundings, "list", pattern))
        except CardprofError as error:
            return EventList(notes=[f"No GPU metrics are listed: {error}."])
        if pattern:
            return answer
        more = f"`cardprof events gpu` lists the GPU's {counted(len(answer.entries), 'metric')}."
        usual = [entry for entry in answer.entries if entry.name in cupti.DEFAULT_METRICS]
        return EventList(entries=usual, notes=[more])

    def sampler(
        self,
        plan: Plan,
        environment: Mapping[bytes, bytes],
        surroundings: Surroundings,
        journal: Journal,
    ) -> GpuSampler:
        return GpuSampler(plan, environment, surroundings, journal)


def _ask(surroundings: Surroundings, *job: str) -> bytes:
    """Returns the helper's first answer to a job that needs no session."""
    with closing(Connection(surroundings, Plan(), surroundings.environment, *job)) as helper:
        return helper.receive() or b""

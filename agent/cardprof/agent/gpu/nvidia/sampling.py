"""The agent's side of sampling GPUs: it starts the helper, and passes its readings on."""

import math
import threading
import time
from collections.abc import Callable, Mapping

from cardprof.agent.gpu.nvidia import kernel_patterns
from cardprof.agent.gpu.nvidia.connection import Connection
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.spool.journal import Journal
from cardprof.common.errors import CardprofError
from cardprof.common.nvidia import cupti
from cardprof.proto.agent_pb2 import Plan
from cardprof.proto.raw_pb2 import GpuSampling, Record

_DEFAULT_INTERVALS_NS = {GpuSampling.HOTSPOTS: 250_000, GpuSampling.COUNTERS: 1_000_000}
_INTERVALS_NS = range(10_000, 10**9 + 1)
_SHORTEST_READING_NS = 200_000
_LATEST_READING_S = 0.5  # Readings arrive in batches, after the time that they cover.


def _for_kernels(gpu: GpuSampling) -> dict[bytes, bytes]:
    """Returns the variables that tell the shim what to measure."""
    variables = {
        cupti.SETS_VARIABLE: ";".join(",".join(each.metrics) for each in gpu.sets),
        cupti.LAUNCHES_VARIABLE: str(gpu.launches or 1),
    }
    if gpu.kernels:
        variables[cupti.KERNELS_VARIABLE] = kernel_patterns.expression(gpu.kernels)
    return {name.encode(): value.encode() for name, value in variables.items()}


class GpuSampler:
    """Reserves the GPUs and completes the plan, or refuses before the program starts."""

    def __init__(
        self,
        plan: Plan,
        environment: Mapping[bytes, bytes],
        surroundings: Surroundings,
        journal: Journal,
    ) -> None:
        self.variables: dict[bytes, bytes] = {}
        self._journal = journal
        self._thread: threading.Thread | None = None
        self._has_finished = False
        gpu = plan.gpu
        gpu.interval_ns = gpu.interval_ns or _DEFAULT_INTERVALS_NS.get(gpu.kind, 0)
        del gpu.devices[:]
        del gpu.sets[:]
        is_sampled = gpu.kind in _DEFAULT_INTERVALS_NS and gpu.interval_ns in _INTERVALS_NS
        if not (is_sampled or gpu.kind == GpuSampling.KERNELS):
            raise CardprofError("this agent cannot sample a GPU in that way; upgrade it")
        if gpu.kind == GpuSampling.COUNTERS and gpu.interval_ns < _SHORTEST_READING_NS:
            raise CardprofError(
                "a GPU's counters cannot be decoded that fast; give a --gpu-interval of at least "
                f"{_SHORTEST_READING_NS / 1e9:.4f}"
            )
        try:
            self._helper = Connection(surroundings, plan, environment, "sample")
        except CardprofError as error:
            raise CardprofError(f"cannot sample the GPU: {error}") from None
        gpu.ParseFromString(self._helper.receive() or b"")
        if gpu.kind == GpuSampling.HOTSPOTS:
            cycles = gpu.interval_ns * max(device.clock_khz for device in gpu.devices) / 1e6
            period = min(max(round(math.log2(cycles or 1)), 5), 31)
            self.variables[cupti.PERIOD_VARIABLE.encode()] = b"%d" % period
        if gpu.kind == GpuSampling.KERNELS:
            self.variables = _for_kernels(gpu)

    def relay(self, is_on: Callable[[], bool]) -> None:
        self._thread = threading.Thread(target=self._relay, args=(is_on,))
        self._thread.start()

    def _relay(self, is_on: Callable[[], bool]) -> None:
        wanted_until_s = 0.0
        while (data := self._helper.receive()) is not None:
            if is_on():
                wanted_until_s = time.monotonic() + _LATEST_READING_S
            record = Record.FromString(data)
            if time.monotonic() < wanted_until_s or not record.HasField("gpu_readings"):
                self._journal.add(record)

    def finish(self) -> None:
        if self._has_finished:
            return
        self._has_finished = True
        bad_end = self._helper.stop()
        if self._thread:
            self._thread.join()
        self._helper.close()
        if bad_end:
            self._journal.note(
                "The GPU's counters may end early, because the process that read them ended with "
                f"{bad_end}."
            )

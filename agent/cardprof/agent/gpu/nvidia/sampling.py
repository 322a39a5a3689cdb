"""The agent's side of sampling GPUs: it starts the helper, and passes its readings on."""

import math
import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress

from cardprof.agent.gpu.nvidia import library, messages
from cardprof.agent.launch.launcher import Surroundings
from cardprof.agent.spool.journal import Journal
from cardprof.common import cupti
from cardprof.common.errors import CardprofError
from cardprof.common.text import counted
from cardprof.proto.agent_pb2 import Check, EventList, Failure, Plan
from cardprof.proto.raw_pb2 import GpuSampling, Record

_DEFAULT_INTERVALS_NS = {GpuSampling.HOTSPOTS: 250_000, GpuSampling.COUNTERS: 1_000_000}
_INTERVALS_NS = range(10_000, 10**9 + 1)
_SHORTEST_READING_NS = 200_000
_STARTING_S, _ENDING_S = 60, 30
_CHOICE_OF_DEVICES = (b"CUDA_VISIBLE_DEVICES", b"CUDA_DEVICE_ORDER")
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg")


class _Helper:
    """It has the agent's privileges, so a service's takes no path from the program."""

    def __init__(
        self,
        surroundings: Surroundings,
        plan: Plan,
        environment: Mapping[bytes, bytes],
        *job: str,
    ) -> None:
        own, program = dict(surroundings.environment), b""
        if surroundings.inherited is not None:
            own, program = dict(environment), next(iter(plan.launch.command), b"")
        path = library.find(own, program, surroundings.directory)
        variables = dict(os.environb)
        variables |= {name: environment[name] for name in _CHOICE_OF_DEVICES if name in environment}
        variables.pop(cupti.INJECTION_VARIABLE.encode(), None)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "cardprof.agent.gpu.nvidia.helper", path, *job],
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # Ctrl-C is for the program.
        )
        assert self._process.stdin and self._process.stdout
        self._in, self._out = self._process.stdin, self._process.stdout
        (timer := threading.Timer(_STARTING_S, self._process.kill)).start()
        with suppress(BrokenPipeError):
            messages.send(self._in, plan.gpu)
        outcome = self.receive()
        timer.cancel()
        if outcome != b"":
            status = self.close()
            raise CardprofError(
                Failure.FromString(outcome).message
                if outcome
                else f"NVIDIA's libraries crashed or hung (status {status}); check `nvidia-smi`"
            )

    def receive(self) -> bytes | None:
        return messages.receive(self._out)

    def close(self) -> int:
        with suppress(BrokenPipeError):
            self._in.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_ENDING_S)
        self._process.kill()
        return self._process.wait()


class GpuSampler:
    """Refuses before the program starts, or reserves the GPUs. It completes the plan."""

    def __init__(
        self,
        plan: Plan,
        environment: Mapping[bytes, bytes],
        surroundings: Surroundings,
        journal: Journal,
    ) -> None:
        self.variables: dict[bytes, bytes] = {}
        self._journal, self._thread, gpu = journal, threading.Thread(target=self._relay), plan.gpu
        gpu.interval_ns = gpu.interval_ns or _DEFAULT_INTERVALS_NS.get(gpu.kind, 0)
        del gpu.devices[:]
        if gpu.kind not in _DEFAULT_INTERVALS_NS or gpu.interval_ns not in _INTERVALS_NS:
            raise CardprofError("this agent cannot sample a GPU in that way; upgrade it")
        if gpu.kind == GpuSampling.COUNTERS and gpu.interval_ns < _SHORTEST_READING_NS:
            raise CardprofError(
                "a GPU's counters cannot be decoded that fast; give a --gpu-interval of at least "
                f"{_SHORTEST_READING_NS / 1e9:.4f}"
            )
        try:
            self._helper = _Helper(surroundings, plan, environment, "sample")
        except CardprofError as error:
            raise CardprofError(f"cannot sample the GPU: {error}") from None
        gpu.ParseFromString(self._helper.receive() or b"")
        if gpu.kind == GpuSampling.HOTSPOTS:
            cycles = gpu.interval_ns * max(device.clock_khz for device in gpu.devices) / 1e6
            period = min(max(round(math.log2(cycles or 1)), 5), 31)
            self.variables[cupti.PERIOD_VARIABLE.encode()] = b"%d" % period

    def relay(self) -> None:
        self._thread.start()

    def _relay(self) -> None:
        while (data := self._helper.receive()) is not None:
            self._journal.add(Record.FromString(data))

    def finish(self) -> None:
        status = self._helper.close()
        if self._thread.ident:
            self._thread.join()
        if status:
            self._journal.note(
                f"The process that read the GPU ended with status {status}, so its counters may "
                "end early."
            )


def has_driver() -> bool:
    return any(map(os.path.exists, _DRIVER_FILES))


def metrics(pattern: str, surroundings: Surroundings) -> EventList:
    if not (has_driver() or pattern == "gpu"):
        return EventList()
    try:
        with closing(
            _Helper(surroundings, Plan(), surroundings.environment, "list", pattern)
        ) as helper:
            answer = EventList.FromString(helper.receive() or b"")
    except CardprofError as error:
        return EventList(notes=[f"No GPU metrics are listed: {error}."])
    if pattern:
        return answer
    more = f"`cardprof events gpu` lists the GPU's {counted(len(answer.entries), 'metric')}."
    usual = {*cupti.ALWAYS, *(name for group in cupti.DEFAULT_GROUPS for name in group)}
    return EventList(entries=[e for e in answer.entries if e.name in usual], notes=[more])


def checks(surroundings: Surroundings) -> Iterator[Check]:
    if not has_driver():
        return
    try:
        with closing(_Helper(surroundings, Plan(), surroundings.environment, "sample")) as helper:
            devices = GpuSampling.FromString(helper.receive() or b"").devices
        yield Check(name="GPU", detail=f"may trace and sample {', '.join(d.name for d in devices)}")
    except CardprofError as error:
        detail, _, fix = str(error).partition("; ")
        yield Check(name="GPU", status=Check.WARNING, detail=detail, fix=fix)

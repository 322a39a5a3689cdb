"""The process in which the agent uses NVIDIA's libraries, which are large and may crash.

Its arguments are `sample` or `list PATTERN`. Its environment says where CUPTI is, as a shim's does.

It reads a GpuSampling, and answers with a Failure, which is empty if all is well. For `list`, an
EventList follows. For `sample`, the completed GpuSampling follows, and then Records until its
input is closed.
"""

import os
import select
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from google.protobuf.message import Message

from cardprof.agent.gpu.nvidia import bindings, messages, metric_sets
from cardprof.agent.gpu.nvidia.bindings import Cupti
from cardprof.agent.gpu.nvidia.counters import Counters, chip_of
from cardprof.agent.gpu.nvidia.metrics import Chip
from cardprof.agent.gpu.nvidia.processes import Processes
from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import GPU_ANALYSES
from cardprof.proto.agent_pb2 import EventList, Failure
from cardprof.proto.raw_pb2 import GpuReadings, GpuSampling, Note, Record

_READINGS_PER_WAIT, _LONGEST_WAIT_S = 50, 0.1

Send = Callable[[Message], None]


def _reserve(device: GpuSampling.Device, kind: int, held: ExitStack) -> None:
    """Keeps other sessions off the device until `held` closes.

    A socket's name is a lock that all users see, and that ends with its process.
    """
    names = {k: f"\0cardprof-gpu-{device.uuid}-{name}" for name, k in GPU_ANALYSES.items()}
    locks = {k: held.enter_context(socket.socket(socket.AF_UNIX)) for k in names}
    for name, other in GPU_ANALYSES.items():
        try:
            locks[other].bind(names[other])
        except OSError:
            raise CardprofError(
                f"another session is running {name} on {device.name}, and a GPU samples for one at "
                "a time; wait for it, or choose another GPU with CUDA_VISIBLE_DEVICES"
            ) from None
    for other in names.keys() - {kind}:
        locks[other].close()


def _sample(plan: GpuSampling, send: Send, held: ExitStack) -> None:
    plan.devices.extend(bindings.devices())
    call = Cupti(os.environb, bindings.driver_version())
    if plan.kind:
        for device in plan.devices:
            _reserve(device, plan.kind, held)
    call("ProfilerInitialize")

    def note(text: str) -> None:
        send(Record(note=Note(text=text)))

    early_notes: list[str] = []  # The agent takes no record before the plan.
    readers = []
    for number, device in enumerate(plan.devices):
        chip = chip_of(call, number)
        if plan.kind == GpuSampling.KERNELS and not number:
            _plan_sets(plan, chip.for_launches(), early_notes.append)
        if plan.kind == GpuSampling.COUNTERS:
            device.metrics.extend(chip.choose(plan.metrics, early_notes.append))
            names = [metric.name for metric in device.metrics]
            processes = Processes(device, note)
            bindings.wake(number)
            counters = Counters(call, number, chip, names, plan.interval_ns)
            held.callback(counters.close)
            readers.append((counters, processes))
    send(Failure())
    send(plan)
    for text in early_notes:
        note(text)
    if not readers:
        sys.stdin.buffer.read()
        return
    try:
        _keep_reading(
            readers, min(_READINGS_PER_WAIT * plan.interval_ns / 1e9, _LONGEST_WAIT_S), send
        )
    except CardprofError as error:
        note(f"The GPU's counters end early: {error}.")


def _plan_sets(plan: GpuSampling, chip: Chip, note: Callable[[str], None]) -> None:
    """Completes a plan for gpu-kernels. All devices get the sets of this chip."""
    plan.metrics[:] = list(dict.fromkeys(map(chip.spelt, plan.metrics)))
    sets = metric_sets.of_asked(chip, plan.metrics) or metric_sets.of_defaults(chip, note)
    plan.sets.extend(GpuSampling.Set(metrics=names) for names in sets)
    names = dict.fromkeys(name for each in sets for name in each)
    for device in plan.devices:
        device.metrics.extend(GpuSampling.Metric(name=name) for name in names)


def _keep_reading(readers: list[tuple[Counters, Processes]], wait_s: float, send: Send) -> None:
    is_over = False
    while not is_over:
        is_over = bool(select.select([sys.stdin], [], [], wait_s)[0])
        for number, (counters, processes) in enumerate(readers):
            if is_over:
                counters.stop()
            pids = processes.pids()
            send(Record(gpu_readings=GpuReadings(device=number, data=counters.read(), pids=pids)))


def _list(pattern: str, send: Send) -> None:
    bindings.devices()
    call = Cupti(os.environb, bindings.driver_version())
    call("ProfilerInitialize")
    answer = EventList()
    sampled = dict((chip := chip_of(call, 0)).listed(pattern))
    for name, description in (sampled | dict(chip.for_launches().listed(pattern))).items():
        only = "" if name in sampled else " (only for gpu-kernels)"
        answer.entries.add(name=name, kind="gpu", can_sample=True, description=description + only)
    send(Failure())
    send(answer)


def main() -> None:
    send = partial(messages.send, os.fdopen(os.dup(1), "wb"))
    os.dup2(2, 1)  # Whatever the libraries print is kept out of the messages.
    plan = messages.receive(sys.stdin.buffer) or b""
    with suppress(BrokenPipeError, CardprofError), ExitStack() as held:
        try:
            if sys.argv[1] == "list":
                _list(sys.argv[2], send)
            else:
                _sample(GpuSampling.FromString(plan), send, held)
        except CardprofError as error:
            send(Failure(message=str(error)))


if __name__ == "__main__":
    main()

"""Builds one source for each of this machine's OpenCL devices, for `compile --target opencl`."""

from collections.abc import Iterator

from cardprof.agent.trials import opencl_api
from cardprof.agent.trials.device import TrialFailed
from cardprof.agent.trials.opencl import OpenclDevice
from cardprof.common.errors import CardprofError
from cardprof.proto.trials_pb2 import Compiled, Job


def compile_all(job: Job) -> Iterator[Compiled]:
    devices = opencl_api.devices()
    chosen = {h: name for h, name in devices.items() if job.device.casefold() in name.casefold()}
    if not chosen:
        raise CardprofError(f"no device matches {job.device}; try {', '.join(devices.values())}")
    for handle, name in chosen.items():
        try:
            yield _compiled(OpenclDevice(handle, name), job)
        except (TrialFailed, CardprofError) as error:
            yield Compiled(device=name, failure=str(error))


def _compiled(device: OpenclDevice, job: Job) -> Compiled:
    program = device.programs.program(job.sources[0], job.trials[0])
    compiled = Compiled(device=device.name, log=program.log, failure=program.failure)
    if not program.failure:
        compiled.binary = program.binary
        for name in program.kernel_names:
            resources = device.programs.resources(device.programs.kernel(program, name), name)
            compiled.kernels.add(name=name, resources=resources)
    return compiled

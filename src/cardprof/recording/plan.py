"""Turns a request into the plan that agents carry out."""

import os
from collections.abc import Collection, Sequence

from cardprof.analysis.metrics import definitions
from cardprof.common import event_spelling, vendors
from cardprof.common.errors import CardprofError
from cardprof.common.gpu_analyses import GPU_ANALYSES
from cardprof.proto.agent_pb2 import Plan, SentFile
from cardprof.proto.raw_pb2 import GpuSampling
from cardprof.recording.request import Request

_CALL_GRAPHS = {
    "sparse": Plan.SPARSE,
    "fp": Plan.FRAME_POINTER,
    "dwarf": Plan.DWARF,
    "none": Plan.NONE,
}


def plan_of(request: Request, sent: Sequence[SentFile] = ()) -> Plan:
    gpu, events = _gpu_and_cpu_events(request)
    if gpu and request.store:
        raise CardprofError("a store keeps no counters of a GPU; leave them out of -e")
    for listed in (*events, *request.counted):
        event_spelling.parse(listed)
    python_perf = request.sampler == "python-perf"
    plan = Plan(
        events=events,
        gpu=gpu,
        counted=request.counted,
        analysis=definitions.load(request.analyses[-1]) if request.analyses else None,
        period=request.period or 0,
        no_switches=request.no_utilisation or request.store is not None,
        waits=request.waits,
        python_perf=python_perf,
        frequency_hz=request.frequency_hz or 0,
        call_graph=_CALL_GRAPHS[request.call_graph or ("none" if python_perf else "sparse")],
        stack_bytes=request.stack_bytes or 0,
        delay_s=request.delay_s or 0,
        capture_range=os.fsencode(request.capture_range or ""),
        no_launch_stacks=request.no_launch_stacks,
        duration_s=request.duration_s or 0,
        grace_s=request.grace_s,
        no_inject=request.no_inject,
        jit_lines=request.jit_lines,
        no_python_frames=request.no_python_frames,
        interpreter_frames=request.interpreter_frames,
        starts_paused=request.start_paused,
    )
    if request.pid:
        plan.pid = request.pid
    elif request.all_processes:
        plan.all = True
    elif request.container:
        plan.container = request.container
    elif request.cgroup:
        plan.cgroup = os.fsencode(request.cgroup)
    else:
        plan.launch.command.extend(map(os.fsencode, request.command))
        plan.launch.variables.extend(map(os.fsencode, request.variables))
        plan.launch.files.extend(sent)
        plan.launch.runs_trials = request.runs_trials
    if request.save_launch:
        kernel, plan.save_launch_number = request.launch_to_save
        plan.save_launch = os.fsencode(kernel)
    return plan


def _gpu_and_cpu_events(request: Request) -> tuple[GpuSampling | None, list[str]]:
    """Returns the GPU's part of the plan, and the lists of events that are left for the CPU."""
    metrics, events = [], []
    for listed in request.events:
        words = listed.split(",")
        metrics += [word.strip() for word in words if vendors.is_metric(word)]
        if others := [word for word in words if not vendors.is_metric(word)]:
            events.append(",".join(others))
    if any(vendors.is_metric(word) for listed in request.counted for word in listed.split(",")):
        raise CardprofError("give a GPU's metrics with -e, not with --count")
    names = (name.strip().lower() for listed in request.analyses for name in listed.split(","))
    kinds = {GPU_ANALYSES[name] for name in names if name in GPU_ANALYSES}
    if request.kernels:
        kinds.add(GpuSampling.KERNELS)
    if GpuSampling.KERNELS in kinds:
        return _for_kernels(request, kinds, metrics), events
    if request.launch_count:
        raise CardprofError("--launches needs --analysis gpu-kernels, or --kernel")
    if metrics:
        kinds.add(GpuSampling.COUNTERS)
    if len(kinds) > 1:
        counters = "its counters, which -e names" if metrics else "its counters (gpu-counters)"
        raise CardprofError(
            f"a GPU can sample its instructions (gpu-hotspots) or {counters}, but not both at "
            "once; record twice"
        )
    _check_analysis(request, "gpu-hotspots" if GpuSampling.HOTSPOTS in kinds else None)
    if not kinds:
        if request.gpu_interval_s:
            raise CardprofError("--gpu-interval needs --analysis gpu-hotspots or gpu-counters")
        return None, events
    interval_ns = round((request.gpu_interval_s or 0) * 1e9)
    return GpuSampling(kind=kinds.pop(), interval_ns=interval_ns, metrics=metrics), events


def _check_analysis(request: Request, injected: str | None) -> None:
    """`injected` names the analysis if it works from inside the program."""
    if len(set(request.analyses)) > 1:
        raise CardprofError("give one --analysis")
    if injected and request.no_inject:
        raise CardprofError(
            f"{injected} works from inside the program, so it cannot go with --no-inject; "
            "gpu-counters can"
        )


def _for_kernels(request: Request, kinds: Collection[int], metrics: list[str]) -> GpuSampling:
    if len(kinds) > 1:
        raise CardprofError(
            "gpu-kernels, which --kernel implies, needs the GPU's counters to itself; record the "
            "other analysis separately"
        )
    _check_analysis(request, "gpu-kernels")
    if request.gpu_interval_s:
        raise CardprofError("gpu-kernels measures whole launches; leave out --gpu-interval")
    names = [os.fsencode(name).decode(errors="replace") for name in request.kernels]
    return GpuSampling(
        kind=GpuSampling.KERNELS, metrics=metrics, kernels=names, launches=request.launch_count or 0
    )

"""What `cardprof record` asks of GPUs."""

import click

from cardprof.cli.commands.record import Request
from cardprof.common import cupti
from cardprof.common.gpu_analyses import GPU_ANALYSES
from cardprof.proto.raw_pb2 import GpuSampling


def split(request: Request) -> tuple[GpuSampling | None, list[str]]:
    """The GPU's part of the plan, and the lists of events that are left for the CPU."""
    metrics, events = [], []
    for listed in request.events:
        words = listed.split(",")
        metrics += [word.strip() for word in words if cupti.is_metric(word)]
        if others := [word for word in words if not cupti.is_metric(word)]:
            events.append(",".join(others))
    if any(cupti.is_metric(word) for listed in request.counted for word in listed.split(",")):
        raise click.UsageError("give a GPU's metrics with -e, not with --count")
    names = (name.strip().lower() for listed in request.analyses for name in listed.split(","))
    kinds = {GPU_ANALYSES[name] for name in names if name in GPU_ANALYSES}
    kinds |= {GpuSampling.COUNTERS} if metrics else set()
    if len(kinds) > 1:
        counters = "its counters, which -e names" if metrics else "its counters (gpu-counters)"
        raise click.UsageError(
            f"a GPU can sample its instructions (gpu-hotspots) or {counters}, but not both at "
            "once; record twice"
        )
    if len(set(request.analyses)) > 1:
        raise click.UsageError("give one --analysis")
    if GpuSampling.HOTSPOTS in kinds and (request.no_inject or not request.launches):
        raise click.UsageError(
            "gpu-hotspots works from inside the program, so it needs -- COMMAND and no "
            "--no-inject; gpu-counters needs neither"
        )
    if not kinds:
        if request.gpu_interval:
            raise click.UsageError("--gpu-interval needs --analysis gpu-hotspots or gpu-counters")
        return None, events
    interval_ns = round((request.gpu_interval or 0) * 1e9)
    return GpuSampling(kind=kinds.pop(), interval_ns=interval_ns, metrics=metrics), events

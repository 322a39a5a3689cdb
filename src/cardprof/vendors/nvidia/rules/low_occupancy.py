"""A kernel gives a GPU too few blocks to use its SMs, or too few warps to keep them busy."""

import math
from collections.abc import Iterator

from cardprof.analysis.advice import gpu
from cardprof.analysis.advice.finding import Finding, NotChecked
from cardprof.analysis.advice.profile import Profile
from cardprof.analysis.table import percent
from cardprof.common.text import counted
from cardprof.results.trace.tables import Shape

_FEW_SMS, _FEW_WARPS = 0.5, 0.25
_SATURATED = 0.5  # More warps cannot help a kernel that already keeps one unit this busy.
_REGISTERS, _MOST_THREADS, _MOST_BLOCKS = 65536, 2048, 32  # Of an SM.


def find(profile: Profile) -> Iterator[Finding]:
    undecided: list[str] = []
    for kernel in profile.shared(gpu.timed):
        summary, row = profile.card.index.summary.gpu, kernel.counters
        sms = (
            min((device.multiprocessors for device in summary.devices), default=0) if summary else 0
        )
        threads = math.prod(kernel.shape.local_size)
        blocks = math.prod(kernel.shape.global_size) // max(threads, 1)
        launch = f"{counted(blocks, 'block')} of {counted(threads, 'thread')}"
        is_known = bool(kernel.shape.local_size)  # OpenCL may choose for itself.
        active, occupancy = row.get("active_sms"), row.get("occupancy")
        loads = [row.get(key) for key in ("dram_share", "l2_share", "tensor_share")]
        busiest = max((load for load in loads if load is not None), default=0)
        has_few_blocks = is_known and blocks < _FEW_SMS * sms
        if has_few_blocks if active is None else active < _FEW_SMS:
            measured = (
                f"Only {percent(active)} of the SMs were active. " if active is not None else ""
            )
            given = f"It launches {launch}, and the GPU has {sms} SMs. " if is_known else ""
            yield kernel.finding(
                (measured + given).strip(),
                f"Split the work into several times {sms} blocks of equal length, or run other "
                "kernels beside it in streams of their own.",
            )
        elif occupancy is not None and occupancy < _FEW_WARPS and busiest < _SATURATED:
            if None in loads:
                undecided.append(kernel.name)
                continue
            yield kernel.finding(
                f"Its SMs held {percent(occupancy)} of the warps that they can"
                + (f", from {launch}" if is_known else "")
                + ".",
                _remedy(kernel.shape, blocks, threads, sms),
            )
    gpu.need_counters(profile)
    if undecided:
        raise NotChecked(
            f"{', '.join(undecided)} had few warps, but no counter says whether those were enough "
            "to keep the GPU's memory or its tensor cores busy"
        )


def _remedy(shape: Shape, blocks: int, threads: int, sms: int) -> str:
    enough = _FEW_WARPS * _MOST_THREADS
    if blocks * threads < enough * sms:
        return "Launch more threads, each with less to do: there are too few to fill the SMs."
    if shape.registers * enough > _REGISTERS:
        return (
            f"Its {shape.registers} registers a thread limit the warps. Lower them with "
            "__launch_bounds__ or -maxrregcount, or keep fewer values alive."
        )
    if shape.shared_bytes > 228 * 1024 * threads / enough:
        return (
            f"Its {shape.shared_bytes:,} bytes of shared memory a block limit the warps. Use less."
        )
    if threads * _MOST_BLOCKS < 4 * enough:
        return "Use blocks of 128 threads or more, since an SM holds only so many blocks."
    return "Even out the work of its warps and blocks, so that few run on after the others."

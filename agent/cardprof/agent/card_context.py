"""Measures the card's hardware, and what else the card did during a session."""

import glob
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cardprof.agent.perf import pmus
from cardprof.common import sample_clock
from cardprof.proto.raw_pb2 import Context

_MOST_OTHERS = 3
_NOTABLE_CORES = 0.05


class CardContext:
    """Watches the card's clock speed, memory and other load.

    `pid` is the profiled process, or None if all are.
    """

    def __init__(self, pid: int | None, program_cpu_ns: Callable[[], int]) -> None:
        import psutil  # Only now, so that the shortest sessions do not wait for it.

        self._pid, self._program_cpu_ns = pid, program_cpu_ns
        self._context = Context(
            model=pmus.cpu_field("model name"),
            cores=psutil.cpu_count(logical=False) or 0,
            sockets=_sockets(),
            numa_nodes=len(glob.glob("/sys/devices/system/node/node[0-9]*")),
            memory_bytes=psutil.virtual_memory().total,
        )
        self._others_before = self._others()
        self._before = self._times_ns()

    def look(self, is_last: bool = False) -> Context:
        """Returns what has been seen so far. The last look also names the busiest others."""
        import psutil

        context = self._context
        with suppress(OSError):
            context.allowed_cpus = len(os.sched_getaffinity(self._pid or 0))
        with suppress(OSError, NotImplementedError):
            if (frequency := psutil.cpu_freq()) and (mhz := round(frequency.current)):
                context.lowest_mhz = min(context.lowest_mhz or mhz, mhz)
                context.highest_mhz = max(context.highest_mhz, mhz)
        available = psutil.virtual_memory().available
        context.least_available_bytes = min(context.least_available_bytes or available, available)
        context.watched_ns, others_ns, context.stolen_ns = (
            max(now - before, 0) for now, before in zip(self._times_ns(), self._before, strict=True)
        )
        context.others_cpu_ns = others_ns if self._pid else 0
        if is_last and context.others_cpu_ns > _NOTABLE_CORES * context.watched_ns:
            others = self._others()
            for pid, other in others.items():
                before_ns = self._others_before.get(pid, Context.Other()).cpu_ns
                other.cpu_ns -= before_ns if before_ns <= other.cpu_ns else 0  # A reused pid.
            busiest = sorted(others.values(), key=lambda other: -other.cpu_ns)[:_MOST_OTHERS]
            least_ns = _NOTABLE_CORES * context.watched_ns
            context.others.extend(other for other in busiest if other.cpu_ns > least_ns)
        return context

    def _times_ns(self) -> tuple[int, int, int]:
        """Returns the present time, the CPU time of all other processes, and the stolen time."""
        import psutil

        times = psutil.cpu_times()
        busy_s = times.user + times.nice + times.system + times.irq + times.softirq
        others_ns = round(busy_s * 1e9) - time.process_time_ns() - self._program_cpu_ns()
        return sample_clock.now_ns(), others_ns, round(times.steal * 1e9)

    def _others(self) -> dict[int, Context.Other]:
        """Returns the processes outside the program and the agent, by pid."""
        import psutil

        if not self._pid:
            return {}
        parents, found = {}, {}
        for pid in psutil.pids():
            with suppress(psutil.Error), (process := psutil.Process(pid)).oneshot():
                parents[pid] = process.ppid()
                cpu_ns = round(sum(process.cpu_times()[:2]) * 1e9)
                found[pid] = Context.Other(name=os.fsencode(process.name()), pid=pid, cpu_ns=cpu_ns)
        left_out = {os.getpid(), self._pid}
        while children := {pid for pid, parent in parents.items() if parent in left_out} - left_out:
            left_out |= children
        return {pid: other for pid, other in found.items() if pid not in left_out}


def _sockets() -> int:
    files = Path("/sys/devices/system/cpu").glob("cpu[0-9]*/topology/physical_package_id")
    return len({file.read_text() for file in files})

"""Follows the side band for the trace: names, ends, and which processes loaded OpenCL."""

import re
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Collection

from cardprof.common import runtimes
from cardprof.common.text import counted, text
from cardprof.proto.raw_pb2 import Mapping, Task

_DRIVER = re.compile(
    rb"/lib(pocl|intelocl|nvidia-opencl|amdocl(64)?|igdrcl|MesaOpenCL|RusticlOpenCL)[-.][^/]*$"
)
_CUDA = re.compile(rb"/libcuda\.so[^/]*$")
_LOADER = re.compile(rb"/libOpenCL[-.][^/]*$")


class Lives:
    def __init__(self) -> None:
        self._names: dict[int, list[tuple[int, bytes]]] = defaultdict(list)  # By tid, with times.
        self._ends: dict[int, list[int]] = defaultdict(list)  # Of each pid's images.
        self._with_driver: set[int] = set()
        self._with_shim: set[int] = set()
        self._loaders: dict[int, bytes] = {}
        self._with_cuda: set[int] = set()

    def add_task(self, task: Task) -> None:
        if task.kind in (Task.EXEC, Task.EXIT) and task.pid == task.tid:
            insort(self._ends[task.pid], task.time_ns)
        if task.kind != Task.EXIT:
            is_fork = task.kind == Task.FORK
            name = self.name(task.parent_tid, task.time_ns) if is_fork else task.name
            insort(self._names[task.tid], (task.time_ns, name))

    def add_mapping(self, mapping: Mapping) -> None:
        if _DRIVER.search(path := mapping.path):
            self._with_driver.add(mapping.pid)
        elif _LOADER.search(path):
            self._loaders[mapping.pid] = path
        elif path.endswith(runtimes.OPENCL_LIBRARY.encode()):
            self._with_shim.add(mapping.pid)
        elif _CUDA.search(path):
            self._with_cuda.add(mapping.pid)

    def name(self, tid: int, time_ns: int) -> bytes:
        names = self._names.get(tid, [])
        return names[after - 1][1] if (after := bisect_right(names, (time_ns + 1,))) else b""

    def end_ns(self, pid: int, time_ns: int) -> int | None:
        """When the image that `pid` had at that time ended."""
        ends = self._ends.get(pid, [])
        return ends[after] if (after := bisect_right(ends, time_ns)) < len(ends) else None

    def untraced(self, traced: Collection[int], target: str, injected: bool) -> list[str]:
        """Says why processes that loaded an OpenCL driver have no calls."""
        by_reason: dict[str, list[int]] = defaultdict(list)
        for pid in sorted(self._with_driver - set(traced)):
            by_reason[self._reason(pid, target, injected)].append(pid)
        notes = []
        for reason, (first, *others) in by_reason.items():
            more = f" and {counted(len(others), 'other')}" if others else ""
            notes.append(f"Process {first}{more} used OpenCL, but nothing was traced: {reason}.")
        # Many programs load CUDA's driver and never start it, so only this case is sure.
        if (pids := self._with_cuda - self._with_driver) and not injected:
            why = self._reason(0, target, injected)
            notes.append(f"Process {min(pids)} loaded CUDA, but nothing was traced: {why}.")
        return notes

    def _reason(self, pid: int, target: str, injected: bool) -> str:
        if target != "launch":
            return "only a program that `cardprof record` launches is traced"
        if not injected:
            return "--no-inject keeps the shim out"
        if pid in self._with_shim:
            return (
                "the shim was loaded but wrote nothing. It needs the variable "
                f"{runtimes.SESSION_VARIABLE}, and memfd_create"
            )
        if pid not in self._loaders:
            return "it calls its driver directly. Link it with -lOpenCL"
        loader = text(self._loaders[pid])
        return (
            f"{loader} did not load the shim. If that loader has no layers, add --env "
            f"{runtimes.LOADER_VARIABLE}={loader}. Otherwise the process lost OPENCL_LAYERS, or "
            "cannot see the file that it names"
        )

"""Replays a recording's tasks, mappings and code loads in order of time."""

import heapq
import itertools
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from cardprof.common import runtimes
from cardprof.common.perf_abi import DELETED
from cardprof.common.side_band import JITDUMP_PATH
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Mapping, Task
from cardprof.results.decode import native
from cardprof.results.decode.address_space import MEMORY, AddressSpace, Owner
from cardprof.results.decode.intervals import END_OF_MEMORY, Intervals
from cardprof.results.index.summary import Thread
from cardprof.symbols.jit.events import UNKNOWN_NS, Appeared, Event, Loaded, Unloaded
from cardprof.symbols.model import Kind, Module, ProcessFacts

_KINDS = {Mapping.LINUX: Kind.LINUX, Mapping.LINUX_MODULE: Kind.LINUX_MODULE}
_NOBODYS = {native.LINUX_SPACE: Kind.OTHER_LINUX, native.GUEST_SPACE: Kind.GUEST}
_MAX_MAPPED = 64  # Whole segments come first. The rest are from mprotect, and tell nothing.
_Change = Callable[[AddressSpace, int, int, int, Owner], None]


class Processes:
    def __init__(self, retire: Callable[[int], None], forget: Callable[[int, int], None]) -> None:
        self.threads: list[Thread] = []
        self.was_injected = False
        self.horizon_ns = 0  # Samples before this time are decoded.
        self.needs_rebuild = False  # Something arrived too late for samples that it concerns.
        self.pid_of_dump: dict[bytes, int] = {}
        self._retire, self._forget = retire, forget
        self._due: list[tuple[int, int, Callable[[], None]]] = []
        self._arrival = itertools.count()
        self._spaces = [AddressSpace(n, ProcessFacts(), retire) for n in _NOBODYS]
        self._current: dict[int, AddressSpace] = {}
        self._births: dict[int, list[int]] = defaultdict(list)
        self._facts: dict[tuple[int, int], ProcessFacts] = {}
        self._thread_names: dict[int, bytes] = {}
        self._thread_numbers: dict[tuple[int, int], int] = {}
        self._files: dict[tuple[int, str, bytes, int], Module] = {}
        self._saved_objects: Intervals[Owner] = Intervals()
        self._nobody = {kind: Owner(Module(kind)) for kind in (*_NOBODYS.values(), Kind.UNMAPPED)}

    @property
    def dynamic_files(self) -> list[Module]:
        """Sampled or not: a kernel can run too briefly for that."""
        return [module for module in self._files.values() if module.is_dynamic]

    def birth_ns(self, pid: int, time_ns: int) -> int:
        """When the image that `pid` had at that time began. 0 if before the recording."""
        births = self._births.get(pid, [])
        return births[after - 1] if (after := bisect_right(births, time_ns)) else 0

    def facts(self, pid: int, time_ns: int) -> ProcessFacts:
        key = (pid, self.birth_ns(pid, time_ns))
        if key not in self._facts:
            self._facts[key] = ProcessFacts(pid, self.was_injected)
        return self._facts[key]

    def add_task(self, task: Task) -> None:
        if task.kind == Task.EXEC or (task.kind == Task.FORK and task.pid != task.parent_pid):
            insort(self._births[task.pid], task.time_ns)
            self.needs_rebuild |= task.time_ns < self.horizon_ns
        if task.kind != Task.EXIT:  # Linux samples a task for a while after that.
            self._at(
                task.time_ns, partial(self._apply_task, Task.FromString(task.SerializeToString()))
            )

    def add_mapping(self, mapping: Mapping) -> None:
        start, time_ns, path = mapping.start, mapping.time_ns, mapping.path
        if mapping.kind in _KINDS:
            space = self._spaces[native.LINUX_SPACE]
            owner = Owner(self._module(mapping), start)
            self.needs_rebuild |= bool(self.horizon_ns) and space.is_settled(
                0, start, start + mapping.size
            )
            space.map(0, start, min(start + mapping.size, END_OF_MEMORY), owner)
            return
        owner = MEMORY
        if mapping.kind != Mapping.MEMORY:
            owner = Owner(self._module(mapping), (start - mapping.file_offset) % END_OF_MEMORY)
            if runtime := runtimes.runtime_of(path):
                self.facts(mapping.pid, time_ns).runtimes.add(runtime.name)
            if path.endswith(runtimes.COLLECTOR_LIBRARY.encode()):
                self.facts(mapping.pid, time_ns).collector_loaded = True
        elif JITDUMP_PATH.search(path):
            self.pid_of_dump[path.removesuffix(DELETED).rpartition(b"/")[2]] = mapping.pid
        self._change(AddressSpace.map, mapping.pid, time_ns, start, mapping.size, owner)

    def add_code(self, pid: int, event: Event) -> None:
        if isinstance(event, Unloaded):
            self._change(AddressSpace.load, pid, event.time_ns, event.start, event.size, None)
            return
        module = Module(Kind.JIT, start=event.start, load=event.load)
        span = event.start, event.load.size, Owner(module, event.start)
        if isinstance(event, Loaded):
            self._change(AddressSpace.load, pid, event.time_ns, *span)
        elif not pid:
            self._saved_objects.put(event.start, min(sum(span[:2]), END_OF_MEMORY), span[2])
        else:
            self._add_rough(pid, event, span)

    def _add_rough(self, pid: int, event: Appeared, span: tuple[int, int, Owner]) -> None:
        after_ns, seen_ns = event.window
        born_ns = self.birth_ns(pid, after_ns or seen_ns)
        if event.may_be_delayed:
            self._change(AddressSpace.presume, pid, born_ns, *span)
        if after_ns > born_ns or not event.may_be_delayed:
            self._change(
                AddressSpace.presume,
                pid,
                max(after_ns, born_ns),
                *span,
                checked=not event.may_be_delayed,
            )
        if seen_ns < UNKNOWN_NS and self.birth_ns(pid, seen_ns) == born_ns:
            self._change(AddressSpace.settle, pid, seen_ns, *span, checked=False)

    def _change(
        self,
        change: _Change,
        pid: int,
        time_ns: int,
        start: int,
        size: int,
        owner: Owner | None,
        checked: bool = True,
    ) -> None:
        end = min(start + size, END_OF_MEMORY)

        def apply() -> None:
            space = self._space(pid)
            if is_late and (time_ns < space.born_ns or space.is_settled(time_ns, start, end)):
                self.needs_rebuild = True
            change(space, time_ns, start, end, owner)  # type: ignore[arg-type]

        is_late = checked and time_ns < self.horizon_ns
        self._at(time_ns, apply)

    def _at(self, time_ns: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._due, (time_ns, next(self._arrival), action))

    def due(self, before_ns: int) -> Iterator[tuple[int, Callable[[], None]]]:
        while self._due and self._due[0][0] < before_ns:
            time_ns, _, action = heapq.heappop(self._due)
            yield time_ns, action

    def _module(self, mapping: Mapping) -> Module:
        key = (
            mapping.kind,
            mapping.identity,
            mapping.path.removesuffix(DELETED),
            mapping.start * (mapping.kind in _KINDS),
        )
        if key not in self._files:
            self._files[key] = Module(
                _KINDS.get(mapping.kind, Kind.FILE),
                path=key[2],
                identity=mapping.identity,
                is_dynamic=mapping.kind == Mapping.DYNAMIC_FILE,
                problem=mapping.problem,
                start=mapping.start,
                size=min(mapping.size, END_OF_MEMORY - 1 - mapping.start),
                anchor=mapping.anchor,
                anchor_address=mapping.anchor_address,
            )
        module = self._files[key]
        if module.kind == Kind.FILE and len(module.mapped) < _MAX_MAPPED:
            module.mapped.add((mapping.file_offset, mapping.size))
        if mapping.file_size:  # The agent has caught the file, if only at a later mapping.
            module.file_size, module.problem = mapping.file_size, mapping.problem
        return module

    def _space(self, pid: int) -> AddressSpace:
        return self._current.get(pid) or self._new_space(pid, 0)

    def _new_space(self, pid: int, born_ns: int) -> AddressSpace:
        space = AddressSpace(len(self._spaces), self.facts(pid, born_ns), self._retire)
        space.born_ns = born_ns
        self._spaces.append(space)
        self._current[pid] = space
        return space

    def _apply_task(self, task: Task) -> None:
        if task.kind == Task.FORK:
            if task.pid != task.parent_pid:
                parent = self._space(task.parent_pid)
                self._new_space(task.pid, task.time_ns).inherit(parent)
            self._thread_names[task.tid] = self._thread_names.get(task.parent_tid, b"")
        else:
            space = (
                self._new_space(task.pid, task.time_ns)
                if task.kind == Task.EXEC
                else self._space(task.pid)
            )
            self._thread_names[task.tid] = task.name
            if task.pid == task.tid and not space.has_own_name:
                space.name, space.has_own_name = task.name, True
        if task.kind != Task.NAME:
            self._thread_numbers.pop((task.pid, task.tid), None)
            self._forget(task.pid, task.tid)
        elif (number := self._thread_numbers.get((task.pid, task.tid))) is not None:
            self.threads[number].name = text(task.name)  # A thread names itself once it runs.

    def thread(self, pid: int, tid: int) -> tuple[int, int]:
        """Numbers a thread at its first sample. Returns its space's number too."""
        space = self._space(pid)
        process = text(space.name) or ("swapper" if pid == 0 else "[unknown]")
        self._thread_numbers[pid, tid] = len(self.threads)
        self.threads.append(
            Thread(pid, tid, process, text(self._thread_names.get(tid, b"")) or process)
        )
        return space.number, len(self.threads) - 1

    def region(self, number: int, address: int, tell: Callable[[int, int, Owner], int]) -> int:
        """The decoder's region for an address. `tell` makes a new one."""
        space = self._spaces[number]
        gap_start, gap_end, region = space.regions.at(address)
        if region is None:
            start, end, owner = space.owner_at(address, self._saved_objects)
            # An earlier answer for the same owner may reach into this range.
            start, end = max(start, gap_start), min(end, gap_end)
            region = tell(start, end, owner or self._nobody[_NOBODYS.get(number, Kind.UNMAPPED)])
            space.regions.put(start, end, region)
        return region

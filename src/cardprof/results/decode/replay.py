"""Keeps every address space as it was at the time of the sample that is being decoded."""

import heapq
import itertools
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
from cardprof.results.decode.mapped_files import LINUX_KINDS, MappedFiles
from cardprof.results.decode.past import Change, Changed, Past
from cardprof.results.index.summary import Thread
from cardprof.results.process_history import Image, ProcessHistory
from cardprof.symbols.jit.events import UNKNOWN_NS, Appeared, Event, KernelRun, Loaded, Unloaded
from cardprof.symbols.model import Kind, Module, ProcessFacts

# The address spaces that belong to no process, and what an address with no owner counts as there.
_SYSTEM_SPACES = {native.LINUX_SPACE: Kind.OTHER_LINUX, native.GUEST_SPACE: Kind.GUEST}


class Replay:
    """Queues the changes to address spaces, which the decoder applies when their time has come."""

    def __init__(
        self,
        history: ProcessHistory,
        retire_region: Callable[[int], None],
        forget_thread: Callable[[int, int], None],
    ) -> None:
        self.history = history
        self.files = MappedFiles()
        self.was_injected = False
        self.horizon_ns = 0
        self.needs_rebuild = False  # Something arrived too late for samples that it concerns.
        self.pid_of_dump: dict[bytes, int] = {}  # By a jitdump's file name.
        self._retire_region, self._forget_thread = retire_region, forget_thread
        self._queue: list[tuple[int, int, Callable[[], None]]] = []
        self._arrivals = itertools.count()
        self._spaces = [AddressSpace(n, ProcessFacts(), retire_region) for n in _SYSTEM_SPACES]
        self._current: dict[int, tuple[AddressSpace, Image]] = {}  # By pid.
        self._facts: dict[tuple[int, int], ProcessFacts] = {}  # By an image's pid and start.
        self._latest_thread_start_ns = 0
        # Each has its image, its tid, and a time at which that tid meant this thread.
        self._sampled_threads: list[tuple[Image, int, int]] = []
        self._saved_objects: Intervals[Owner] = Intervals()  # They may be in any process.
        # Only of processes that have a trace log, whose stacks are read at the end.
        self._pasts: dict[int, Past] = {}  # By the address space's number.
        self._past_of_image: dict[Image, Past] = {}
        self._no_owner = {k: Owner(Module(k)) for k in (*_SYSTEM_SPACES.values(), Kind.UNMAPPED)}

    def facts(self, pid: int, time_ns: int) -> ProcessFacts:
        """Returns what is known of the run-time code of the image that `pid` had at that time."""
        return self._facts_of(self.history.image_at(pid, time_ns))

    def past(self, image: Image) -> Past | None:
        """Returns the past of an image's address space since it made a trace log, if it did."""
        return self._past_of_image.get(image)

    def add_task(self, task: Task, begun: Image | None) -> None:
        """Takes a task record, with the image that the history says it begins."""
        if begun:
            self.needs_rebuild |= begun.start_ns < self.horizon_ns
        # An exit changes nothing, since Linux samples a task for a while after it.
        if task.kind in (Task.FORK, Task.EXEC):
            time_ns = task.time_ns
            self._at(time_ns, partial(self._start_thread, task.pid, task.tid, time_ns, begun))

    def add_mapping(self, mapping: Mapping) -> None:
        start, time_ns, path = mapping.start, mapping.time_ns, mapping.path
        if mapping.kind in LINUX_KINDS:
            linux, end = self._spaces[native.LINUX_SPACE], min(start + mapping.size, END_OF_MEMORY)
            if self.horizon_ns and linux.affects_decoded_samples(0, start, end):
                self.needs_rebuild = True
            linux.map(0, start, end, Owner(self.files.module(mapping), start))
            return
        owner = MEMORY
        if mapping.kind != Mapping.MEMORY:
            owner = Owner(self.files.module(mapping), (start - mapping.file_offset) % END_OF_MEMORY)
            if runtime := runtimes.runtime_of(path):
                self.facts(mapping.pid, time_ns).runtimes.add(runtime.name)
            if path.endswith(runtimes.COLLECTOR_LIBRARY.encode()):
                self.facts(mapping.pid, time_ns).collector_loaded = True
        elif path.startswith(runtimes.TRACE_LOG):
            self._at(time_ns, partial(self._keep_past, mapping.pid))
        elif JITDUMP_PATH.search(path):
            self.pid_of_dump[path.removesuffix(DELETED).rpartition(b"/")[2]] = mapping.pid
        self._change(AddressSpace.map, mapping.pid, time_ns, start, mapping.size, owner)

    def add_code(self, pid: int, event: Event) -> None:
        """Takes an announcement of run-time code. `pid` is 0 for a saved object of no process."""
        if isinstance(event, Unloaded):
            self._change(AddressSpace.load, pid, event.time_ns, event.start, event.size, None)
            return
        if isinstance(event, KernelRun):
            anywhere = 0, END_OF_MEMORY, Owner(Module(Kind.JIT, load=event.load))
            self._change(AddressSpace.begin_kernel, pid, event.start_ns, *anywhere)
            self._change(AddressSpace.end_kernel, pid, event.end_ns, *anywhere)
            return
        start, size = event.start, event.load.size
        owner = Owner(Module(Kind.JIT, start=start, load=event.load), start)
        if isinstance(event, Loaded):
            self._change(AddressSpace.load, pid, event.time_ns, start, size, owner)
        elif pid:
            self._add_rough(pid, event, owner)
        else:
            self._saved_objects.put(start, min(start + size, END_OF_MEMORY), owner)

    def due(self, before_ns: int) -> Iterator[tuple[int, Callable[[], None]]]:
        """Takes the older changes from the queue, in order. Each is a time and a call."""
        while self._queue and self._queue[0][0] < before_ns:
            time_ns, _, action = heapq.heappop(self._queue)
            yield time_ns, action

    def number_thread(self, pid: int, tid: int) -> tuple[int, int]:
        """Returns the number of a thread's address space, and a new number for the thread."""
        space = self._space(pid)
        self._sampled_threads.append((self._current[pid][1], tid, self._latest_thread_start_ns))
        return space.number, len(self._sampled_threads) - 1

    def sampled_threads(self) -> list[Thread]:
        """Returns the threads in the order of their numbers, each under its last name."""
        threads = []
        for image, tid, time_ns in self._sampled_threads:
            process = text(self.history.process_name(image))
            process = process or ("swapper" if image.pid == 0 else "[unknown]")
            name = text(self.history.last_thread_name(tid, time_ns))
            labels = self.history.labels.of(image)
            threads.append(Thread(image.pid, tid, process, name or process, labels))
        return threads

    def region(
        self, space_number: int, address: int, new_region: Callable[[int, int, Owner], int]
    ) -> int:
        """Returns the number of the decoder's region for an address."""
        space = self._spaces[space_number]
        gap_start, gap_end, region = space.regions.at(address)
        if region is None:
            start, end, owner = space.owner_at(address, self._saved_objects)
            # An earlier answer for the same owner may reach into this range.
            start, end = max(start, gap_start), min(end, gap_end)
            owner = owner or self._no_owner[_SYSTEM_SPACES.get(space_number, Kind.UNMAPPED)]
            region = new_region(start, end, owner)
            space.regions.put(start, end, region)
        return region

    def _add_rough(self, pid: int, event: Appeared, owner: Owner) -> None:
        after_ns, seen_ns = event.window
        code = event.start, event.load.size, owner
        born_ns = self.history.image_at(pid, after_ns or seen_ns).start_ns
        if event.may_be_delayed:
            self._change(AddressSpace.presume, pid, born_ns, *code)
            if after_ns > born_ns:
                self._change(AddressSpace.presume, pid, after_ns, *code, may_rebuild=False)
        else:
            self._change(AddressSpace.presume, pid, max(after_ns, born_ns), *code)
        if seen_ns < UNKNOWN_NS and self.history.image_at(pid, seen_ns).start_ns == born_ns:
            self._change(AddressSpace.confirm, pid, seen_ns, *code, may_rebuild=False)

    def _change(
        self,
        change: Change,
        pid: int,
        time_ns: int,
        start: int,
        size: int,
        owner: Owner | None,
        may_rebuild: bool = True,
    ) -> None:
        """Queues a change, and asks for a rebuild if it comes too late for a decoded sample."""
        end = min(start + size, END_OF_MEMORY)
        is_late = may_rebuild and time_ns < self.horizon_ns

        def apply() -> None:
            space = self._space(pid)
            if is_late and space.affects_decoded_samples(time_ns, start, end):
                self.needs_rebuild = True
            change(space, time_ns, start, end, owner)  # type: ignore[arg-type]
            if past := self._pasts.get(space.number):
                past.changes.append(Changed(time_ns, start, end, owner, change))  # type: ignore[arg-type]

        self._at(time_ns, apply)

    def _keep_past(self, pid: int) -> None:
        space = self._space(pid)
        if space.number not in self._pasts:
            past = self._pasts[space.number] = Past(space, self._saved_objects)
            self._past_of_image[self._current[pid][1]] = past

    def _at(self, time_ns: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._queue, (time_ns, next(self._arrivals), action))

    def _start_thread(self, pid: int, tid: int, time_ns: int, begun: Image | None) -> None:
        if begun and begun.parent_pid is not None:
            parent = self._space(begun.parent_pid)
            self._new_space(begun).inherit(parent)
        elif begun:
            self._new_space(begun)
        self._latest_thread_start_ns = max(self._latest_thread_start_ns, time_ns)
        self._forget_thread(pid, tid)

    def _space(self, pid: int) -> AddressSpace:
        """Returns the process's present address space."""
        if current := self._current.get(pid):
            return current[0]
        return self._new_space(self.history.image_at(pid, -1))  # It ran before the recording.

    def _new_space(self, image: Image) -> AddressSpace:
        number, facts = len(self._spaces), self._facts_of(image)
        space = AddressSpace(number, facts, self._retire_region, image.start_ns)
        self._spaces.append(space)
        self._current[image.pid] = space, image
        return space

    def _facts_of(self, image: Image) -> ProcessFacts:
        key = image.pid, image.start_ns
        if key not in self._facts:
            self._facts[key] = ProcessFacts(image.pid, self.was_injected)
        return self._facts[key]

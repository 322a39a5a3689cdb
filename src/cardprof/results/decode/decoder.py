"""Drives the C decoder: holds samples until their time is complete, and answers it."""

import ctypes
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.common.perf_abi import Attributes, Flag
from cardprof.proto.raw_pb2 import Header
from cardprof.results.decode import native
from cardprof.results.decode.address_space import Owner
from cardprof.results.decode.processes import Processes
from cardprof.results.index.rows import COLUMNS, Columns, Decoded
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.unwind.rules import IN_MEMORY, REGISTERS, Rule
from cardprof.symbols.unwind.unwinder import FRAME_POINTER, Unwinder

Batch = tuple[bytes, NDArray[np.uint64], NDArray[np.uint64]]  # Bytes, records in them, times.
_SMALLEST_RECORD = 8
_KINDS: dict[str, Any] = COLUMNS | {"move": native.MOVE}


class Decoder:
    def __init__(self, unwinder: Unwinder) -> None:
        self.processes = Processes(self._retire, self._forget)
        self.modules: dict[Module, int] = {Module(Kind.CUT): 0}
        self.unwound: dict[int, int] = {}  # By module: how many tables it had to unwind with.
        self.tally = native.Tally()
        self.lost = np.zeros(1, np.uint64)  # For each event, and last for none in particular.
        self.held_bytes = 0
        self._unwinder = unwinder
        self._module_list = list(self.modules)
        self._rules: dict[object, int] = {}
        self._held: list[Batch] = []
        self._failure: BaseException | None = None
        self._handle: int | None = None
        self.close: Callable[[], object] = lambda: None

    def start(self, header: Header) -> None:
        self._questions = native.Questions(
            native.AskThread(self._guarded(self._thread)),
            native.AskPlace(self._guarded(self._region)),
            native.AskPlace(self._guarded(self._rule)),
        )
        machine = native.MACHINES.get(header.architecture, 0)
        self._handle = self._checked(native.new_decoder(self._questions, machine, header.max_stack))
        self.close = weakref.finalize(self, native.free_decoder, self._handle)
        self.lost = np.zeros(len(header.events) + 1, np.uint64)
        for event in header.events:
            a = Attributes.parse(event.attributes)
            period = 1 if a.flags & Flag.FREQ else a.period_or_frequency
            fields = (a.sample_type, a.read_format, a.branch_sample_type, a.user_registers, period)
            layout, ids = np.array(fields, np.uint64), np.array(event.ids, np.uint64)
            self._checked(
                native.add_event(self._handle, layout.ctypes.data, ids.ctypes.data, len(ids))
            )

    def scan(self, data: bytes) -> Batch:
        """Another thread may do this, ahead of the decoding."""
        records, times = np.empty((2, len(data) // _SMALLEST_RECORD), np.uint64)
        outputs = (array.ctypes.data for array in (records, times, self.lost))
        count = native.scan(self._handle, data, len(data), *outputs, self.tally)
        return data, records[:count].copy(), times[:count].copy()

    def hold(self, batch: Batch) -> None:
        self._held.append(batch)
        self.held_bytes += len(batch[0])

    def latest_held_ns(self) -> int:
        return max((int(times.max(initial=0)) for _, _, times in self._held), default=0) % (1 << 63)

    def advance(self, until_ns: int) -> Decoded:
        """Decodes the held samples that are older, each against the mappings of its time."""
        batches = self._held  # They own the memory that `records` points into.
        ready = [times < np.uint64(until_ns) for _, _, times in batches]
        pairs = list(zip(batches, ready, strict=True))
        self._held = [(data, r[~now], t[~now]) for (data, r, t), now in pairs if not now.all()]
        self.held_bytes = sum(len(data) for data, _, _ in self._held)
        none = [np.empty(0, np.uint64)]
        times = np.concatenate([t[now] for (_, _, t), now in pairs] or none)
        order = np.argsort(times, kind="stable")
        records, times = (
            np.concatenate([r[now] for (_, r, _), now in pairs] or none)[order],
            times[order],
        )

        columns: Columns = {
            name: np.empty(len(times), _KINDS[name]) for name in native.DECODED_COLUMNS
        }
        pointers = (ctypes.c_void_p * len(columns))(*(c.ctypes.data for c in columns.values()))
        done, next_ns = 0, int(times[0]) if len(times) else until_ns

        def decode(end: int, first: int = records.ctypes.data) -> None:
            self._checked(native.decode(self._handle, first, done, end, pointers, self.tally))

        for time_ns, change in self.processes.due(until_ns):
            if time_ns > next_ns:
                decode(end := int(times.searchsorted(np.uint64(time_ns))))
                done, next_ns = end, int(times[end]) if end < len(times) else until_ns
            change()
        if done < len(times):
            decode(len(times))
        self.processes.horizon_ns = max(self.processes.horizon_ns, until_ns)
        frames = native.viewed(native.take_frames, self._handle, np.dtype(np.uint32)).copy()
        return Decoded(columns, columns.pop("move"), frames)

    def location(self, module: Module, offset: int) -> int:
        return self._checked(native.add_location(self._handle, self._number(module), offset))

    def locations(self) -> NDArray[np.void]:
        """A view that decoding spoils."""
        return native.viewed(native.locations, self._handle, native.LOCATION)

    def _retire(self, region: int) -> None:
        native.retire_region(self._handle, region)

    def _forget(self, pid: int, tid: int) -> None:
        self._checked(native.forget_thread(self._handle, pid, tid))

    def _thread(self, pid: int, tid: int) -> int:
        space, thread = self.processes.thread(pid, tid)
        return space << 32 | thread

    def _region(self, space: int, address: int) -> int:
        return self.processes.region(space, address, self._add_region)

    def _number(self, module: Module) -> int:
        if module not in self.modules:
            self.modules[module] = len(self._module_list)
            self._module_list.append(module)
        return self.modules[module]

    def _add_region(self, start: int, end: int, owner: Owner) -> int:
        number, is_unmapped = self._number(owner.module), owner.module.kind == Kind.UNMAPPED
        return int(native.add_region(self._handle, start, end - 1, owner.bias, number, is_unmapped))

    def _rule(self, number: int, offset: int) -> int:
        module = self._module_list[number]
        if module.kind == Kind.FILE and number not in self.unwound:
            self.unwound[number] = self._unwinder.table_count(module)
        rule = self._unwinder.rule(module, offset)
        if rule not in self._rules:
            packed = native.Rule(native.RULE_FRAME_POINTER * (rule == FRAME_POINTER))
            if isinstance(rule, Rule):
                cfa, saves = rule.cfa, [native.Save(target, *place) for target, place in rule.saves]
                head = (native.RULE_TABLE, cfa.base, cfa.kind == IN_MEMORY, rule.is_signal_frame)
                packed = native.Rule(
                    *head, cfa.offset, len(saves), (native.Save * REGISTERS)(*saves)
                )
            self._rules[rule] = native.add_rule(self._handle, packed)
        return self._rules[rule]

    def _guarded(self, answer: Callable[[int, int], int]) -> Callable[[int, int], int]:
        """ctypes would print an exception and carry on."""

        def guarded(first: int, second: int) -> int:
            try:
                return answer(first, second)
            except BaseException as error:
                self._failure = error
                return 0

        return guarded

    def _checked(self, result: int | None) -> int:
        if not result:
            raise self._failure or MemoryError
        return result

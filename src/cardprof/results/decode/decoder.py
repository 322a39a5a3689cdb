"""Drives the C decoder: holds samples until all that precedes them is known, and answers it."""

import ctypes
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cardprof.common.perf_abi import Attributes, Flag
from cardprof.proto.raw_pb2 import Event, Header
from cardprof.results.decode import native
from cardprof.results.decode.address_space import Owner
from cardprof.results.decode.replay import Replay
from cardprof.results.index.rows import COLUMNS, Columns, Decoded
from cardprof.results.process_history import ProcessHistory
from cardprof.results.python.codes import PythonCodes
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.unwind.guidance import Guidance, Question
from cardprof.symbols.unwind.rules import IN_MEMORY, REGISTERS
from cardprof.symbols.unwind.unwinder import Unwinder

_SMALLEST_RECORD = 8
_PYTHON_SPACE = (1 << 29) - 1  # Its addresses are keys. See c/python.h.
_REGION_UNMAPPED, _REGION_FOLDED = 1, 2
_QUESTIONS = list(Question)
_COLUMN_TYPES: dict[str, Any] = COLUMNS | {"move": native.MOVE}


class Batch(NamedTuple):
    """Some bytes of a ring, with the address and the time of each sample in them."""

    data: bytes
    records: NDArray[np.uint64]
    times: NDArray[np.uint64]


class Decoder:
    def __init__(self, history: ProcessHistory, unwinder: Unwinder) -> None:
        self.replay = Replay(history, self._retire_region, self._forget_thread)
        self.modules: dict[Module, int] = {Module(Kind.CUT): 0}  # With their numbers.
        self.python = PythonCodes()
        self.unwound: dict[int, int] = {}  # By module: how many tables it had to unwind with.
        self.tally = native.Tally()
        self.lost = np.zeros(1, np.uint64)  # For each event, and last for none in particular.
        self.cut_stacks = np.zeros(0, np.uint64)  # For each event.
        self.held_bytes = 0
        self._unwinder = unwinder
        self._module_list = list(self.modules)
        self._rules: dict[Guidance, int] = {}
        self._uniform_rules: dict[tuple[int, int], int] = {}  # By module and question.
        self._held: list[Batch] = []
        self._failure: BaseException | None = None
        self._handle: int | None = None
        self.close: Callable[[], object] = lambda: None

    @property
    def is_started(self) -> bool:
        return self._handle is not None

    def start(self, header: Header) -> None:
        """Makes the C decoder, and tells it how each event's samples are laid out."""
        self._questions = native.Questions(
            native.AskThread(self._guarded(self._answer_thread)),
            native.AskPlace(self._guarded(self._answer_region)),
            native.AskRule(self._guarded(self._answer_rule)),
        )
        self.python.shows_interpreter = header.interpreter_frames
        self._unwinder.architecture = header.architecture
        machine = native.MACHINES.get(header.architecture, 0)
        self._handle = self._checked(native.new_decoder(self._questions, machine, header.max_stack))
        self.close = free = weakref.finalize(self, native.free_decoder, self._handle)
        free.atexit = False  # Another thread may still be decoding as Python exits.
        self.lost = np.zeros(len(header.events) + 1, np.uint64)
        self.cut_stacks = np.zeros(len(header.events), np.uint64)
        self.tally.cut = self.cut_stacks.ctypes.data
        for place, event in enumerate(header.events):
            layout = _layout(event)
            self._checked(native.add_event(self._handle, layout.ctypes.data))
            self.add_ids(place, event.ids)

    def add_ids(self, event: int, ids: Iterable[int]) -> None:
        """Says which numbers the samples of an event carry. No `scan` may run meanwhile."""
        numbers = np.fromiter(ids, np.uint64)
        self._checked(native.add_ids(self._handle, event, numbers.ctypes.data, len(numbers)))

    def scan(self, data: bytes) -> Batch:
        """Finds the samples in a ring's bytes. Another thread may do so, ahead of the decoding."""
        records, times = np.empty((2, len(data) // _SMALLEST_RECORD), np.uint64)
        outputs = (array.ctypes.data for array in (records, times, self.lost))
        count = native.scan(self._handle, data, len(data), *outputs, self.tally)
        return Batch(data, records[:count].copy(), times[:count].copy())

    def hold(self, batch: Batch) -> None:
        """Keeps the samples until `advance` reaches their time."""
        self._held.append(batch)
        self.held_bytes += len(batch.data)

    def latest_held_ns(self) -> int:
        """Returns the time of the newest held sample."""
        return max((int(batch.times.max(initial=0)) for batch in self._held), default=0) % (1 << 63)

    def advance(self, until_ns: int) -> Decoded:
        """Decodes the held samples that are older, each against the mappings of its time."""
        batches = self._held  # They own the memory that `records` points into.
        records, times, self._held = _split(batches, until_ns)
        self.held_bytes = sum(len(batch.data) for batch in self._held)
        columns: Columns = {
            name: np.empty(len(times), _COLUMN_TYPES[name]) for name in native.DECODED_COLUMNS
        }
        pointers = (ctypes.c_void_p * len(columns))(*(c.ctypes.data for c in columns.values()))
        done, next_ns = 0, int(times[0]) if len(times) else until_ns

        def decode(end: int, first: int = records.ctypes.data) -> None:
            self._checked(native.decode(self._handle, first, done, end, pointers, self.tally))

        for time_ns, change in self.replay.due(until_ns):
            if time_ns > next_ns:
                decode(end := int(times.searchsorted(np.uint64(time_ns))))
                done, next_ns = end, int(times[end]) if end < len(times) else until_ns
            change()
        if done < len(times):
            decode(len(times))
        self.replay.horizon_ns = max(self.replay.horizon_ns, until_ns)
        frames = native.viewed(native.take_frames, self._handle, np.dtype(np.uint32)).copy()
        return Decoded(columns, columns.pop("move"), frames)

    def location(self, module: Module, offset: int) -> int:
        """Returns a location's number, for a sample that needs no decoding."""
        return self._checked(native.add_location(self._handle, self._module_number(module), offset))

    def many_locations(
        self, modules: list[Module], places: NDArray[Any], offsets: NDArray[Any]
    ) -> NDArray[np.uint32]:
        """Does `location` for each offset. `places` has the place of its module in the list."""
        known = np.array(list(map(self._module_number, modules)), np.uint32)
        numbers: NDArray[np.uint32] = known[places]
        offsets = np.ascontiguousarray(offsets, np.uint64)
        pairs = numbers.ctypes.data, offsets.ctypes.data, len(numbers)
        self._checked(native.add_locations(self._handle, *pairs))
        return numbers

    def locations(self) -> NDArray[np.void]:
        """Returns all locations so far, as a view that is valid only until the next is added."""
        return native.viewed(native.locations, self._handle, native.LOCATION)

    def _retire_region(self, region: int) -> None:
        native.retire_region(self._handle, region)

    def _forget_thread(self, pid: int, tid: int) -> None:
        self._checked(native.forget_thread(self._handle, pid, tid))

    def _answer_thread(self, pid: int, tid: int) -> int:
        space, thread = self.replay.number_thread(pid, tid)
        return space << 32 | thread

    def _answer_region(self, space: int, address: int) -> int:
        if space == _PYTHON_SPACE:
            return self._add_region(space, address, address + 1, Owner(self.python.module(address)))
        return self.replay.region(space, address, partial(self._add_region, space))

    def _module_number(self, module: Module) -> int:
        if module not in self.modules:
            self.modules[module] = len(self._module_list)
            self._module_list.append(module)
        return self.modules[module]

    def _add_region(self, space: int, start: int, end: int, owner: Owner) -> int:
        if found := self.python.evaluator_of(owner.module):
            native.set_evaluator(self._handle, space, owner.bias + found.file_offset, found.size)
        number = self._module_number(owner.module)
        flags = _REGION_UNMAPPED if owner.module.kind == Kind.UNMAPPED else 0
        if self.python.hides(owner.module):
            flags |= _REGION_FOLDED
        return int(native.add_region(self._handle, start, end - 1, owner.bias, number, flags))

    def _answer_rule(self, number: int, offset: int, question: int) -> int:
        if rule := self._uniform_rules.get((number, question)):
            return rule
        module = self._module_list[number]
        if number not in self.unwound and module.kind == Kind.FILE:
            self.unwound[number] = self._unwinder.table_count(module)
        guidance = self._unwinder.guidance(module, offset, _QUESTIONS[question])
        if not (rule := self._rules.get(guidance)):
            rule = self._rules[guidance] = native.add_rule(self._handle, _packed(guidance))
        if self._unwinder.is_uniform(module):
            self._uniform_rules[number, question] = rule
        return rule

    def _guarded(self, answer: Callable[..., int]) -> Callable[..., int]:
        """Wraps a callback so that its exception ends the decoding, and `_checked` raises it.

        ctypes would only print the exception and carry on.
        """

        def guarded(*question: int) -> int:
            try:
                return answer(*question)
            except BaseException as error:
                self._failure = error
                return 0

        return guarded

    def _checked(self, result: int | None) -> int:
        """Returns a C function's result, unless it is the 0 that stands for failure."""
        if not result:
            raise self._failure or MemoryError
        return result


def _layout(event: Event) -> NDArray[np.uint64]:
    """Returns the event's `struct layout`."""
    attributes = Attributes.parse(event.attributes)
    period = 1 if attributes.flags & Flag.FREQ else attributes.period_or_frequency
    formats = attributes.sample_type, attributes.read_format, attributes.branch_sample_type
    return np.array((*formats, attributes.user_registers, period), np.uint64)


def _split(
    batches: list[Batch], until_ns: int
) -> tuple[NDArray[np.uint64], NDArray[np.uint64], list[Batch]]:
    """Returns the records and times of the older samples, in order of time, and the rest."""
    records, times, rest = [np.empty(0, np.uint64)], [np.empty(0, np.uint64)], []
    for batch in batches:
        is_due = batch.times < np.uint64(until_ns)
        records.append(batch.records[is_due])
        times.append(batch.times[is_due])
        if not is_due.all():
            rest.append(Batch(batch.data, batch.records[~is_due], batch.times[~is_due]))
    all_times = np.concatenate(times)
    order = np.argsort(all_times, kind="stable")
    return np.concatenate(records)[order], all_times[order], rest


def _packed(guidance: Guidance) -> native.Rule:
    """Returns one of the unwinder's answers as a `struct rule`."""
    packed = native.Rule(guidance.method, call=guidance.call, starts_thread=guidance.starts_thread)
    if rule := guidance.rule:
        packed.cfa_register, packed.cfa_offset = rule.cfa.base, rule.cfa.offset
        packed.cfa_is_in_memory, packed.cfa_addend = rule.cfa.kind == IN_MEMORY, rule.cfa_addend
        packed.is_signal_frame, packed.count = rule.is_signal_frame, len(rule.saves)
        saves = [native.Save(target, *place) for target, place in rule.saves]
        packed.saves = (native.Save * REGISTERS)(*saves)
    return packed

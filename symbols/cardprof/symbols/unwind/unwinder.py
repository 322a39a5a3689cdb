"""Tells the decoder how to get from a location to its caller, and how far to believe that."""

import enum
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cardprof.common import runtimes
from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.jit import code_store
from cardprof.symbols.model import CodeLoad, Kind, Module, Way
from cardprof.symbols.search.search import Search
from cardprof.symbols.unwind import go
from cardprof.symbols.unwind.code_reader import ARCHITECTURES, CodeReader
from cardprof.symbols.unwind.frame_table import Entry, FrameTable
from cardprof.symbols.unwind.kept import Answer, Reading
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import (
    FROM_CFA,
    IN_MEMORY,
    IS_VALUE,
    OUTERMOST,
    Place,
    Rule,
    Rules,
    can_apply,
)

_RUN_TIME_CODE = (Kind.UNANNOUNCED, Kind.AMBIGUOUS, Kind.REPLACED)
# The code of these virtual machines keeps a frame pointer, and makes up some return addresses.
_VIRTUAL_MACHINES = frozenset({"node", "Java"})
_WAYS_OF_VIRTUAL_MACHINES = (Way.JVMTI, Way.JITDUMP, Way.PERF_MAP)
_PYTHON_TRAMPOLINE = b"py::"
_X86_TRAMPOLINE_RULE = Rule(Place(IS_VALUE, 7, 16), ((16, Place(IN_MEMORY, FROM_CFA, -8)),))
_ENTRY_CODE_BYTES = 128
_C_LIBRARIES = (b"libc.so", b"libc-", b"libpthread")
_THREAD_STARTERS = (b"start_thread", b"__libc_start_call_main", b"__libc_start_main")
# In a stripped glibc, the first two of those stand just before these.
_AFTER_THREAD_STARTERS = (b"pthread_create", b"__libc_start_main")


class Method(enum.IntEnum):
    """How the caller is found. These are the decoder's `enum rule_kind`."""

    UNKNOWN = 0  # The code's file is missing.
    TABLE = 1
    FRAME_POINTER = 2  # The code is known to keep one.
    INFERRED = 3
    GUESS = 4  # The code has no table, and may or may not keep a frame pointer.


class Question(enum.IntEnum):
    """Why the decoder asks about a location. These are its `enum question`."""

    INTERRUPTED = 0
    BEFORE_RETURN_ADDRESS = 1
    WITHOUT_FRAME_POINTER = 2  # Its rule needs the frame pointer, which a blocked thread hides.


class Guidance(NamedTuple):
    """What the decoder needs to know of a location."""

    method: Method
    rule: Rule | None = None
    call: Call = Call.UNKNOWN  # Only for the location of a return address.
    starts_thread: bool = False  # It is where the C library calls `main` or a thread's function.


class Unwinder:
    def __init__(self, search: Search) -> None:
        self.architecture = ""
        self._search, self._kept = search, search.places.unwind_entries
        self._binaries: dict[Module, Binary] = {}
        self._rules: dict[Entry, Rules] = {}
        self._counts: dict[Module, int] = {}
        self._reader = lru_cache(256)(self._new_reader)

    def table_count(self, module: Module) -> int:
        """Returns how many sources of rules the module has: its tables, and its code.

        It grows when better files turn up, which is when stacks are worth unwinding again.
        """
        return max(self._count_in_files(module), self._kept.table_count(module))

    def guidance(self, module: Module, offset: int, question: Question) -> Guidance:
        """Returns what is known of a location."""
        known = self._search.places.known_rules
        if known is None or module.kind != Kind.FILE or not module.identity:
            return self._guidance(module, offset, question)
        key = module.identity, module.path, self.table_count(module), offset, question
        if (found := known.get(key)) is None:
            found = known[key] = self._guidance(module, offset, question)
        return found

    def is_uniform(self, module: Module) -> bool:
        """Returns whether all of a module's locations get the same guidance, now and later."""
        if module.load:
            return module.load.way == Way.PERF_MAP  # It gives neither code nor a table.
        # A process may yet turn out to have a virtual machine.
        return module.kind in _RUN_TIME_CODE and _without_table(module) == Method.FRAME_POINTER

    def _guidance(self, module: Module, offset: int, question: Question) -> Guidance:
        is_return = question == Question.BEFORE_RETURN_ADDRESS
        if question == Question.WITHOUT_FRAME_POINTER:
            return self._measured(module, offset)
        if self.architecture not in ARCHITECTURES:
            return Guidance(Method.UNKNOWN)
        if module.kind == Kind.FILE:
            return self._in_file(module, offset, is_return)
        if module.load:
            return self._in_load(module, module.load, offset, is_return)
        if module.kind in _RUN_TIME_CODE:
            return Guidance(_without_table(module))
        return Guidance(Method.UNKNOWN, call=Call.NONE)

    def _in_file(self, module: Module, offset: int, is_return: bool) -> Guidance:
        if not (answer := self._answer(module, offset)):
            return Guidance(Method.UNKNOWN)
        entry, address = answer
        rule = self._rule_in(entry, address) if entry else None
        reading = self._kept.reading(module, offset, int(is_return))
        if (is_return or not rule) and (reader := self._reader(module)):
            with suppress(DamagedFile, OSError):
                reading = self._read_file(module, reader, offset, is_return, bool(rule))
                self._kept.put_reading(module, offset, int(is_return), reading)
        return _combined(module, rule, reading)

    def _measured(self, module: Module, offset: int) -> Guidance:
        """Returns the table's rule, counted from the stack pointer if the frame's size is fixed."""
        from cardprof.symbols.unwind import frame_size  # Its library is slow to import.

        answer = self._answer(module, offset) if module.kind == Kind.FILE else None
        if not (answer and (entry := answer[0]) and (rule := self._rule_in(entry, answer[1]))):
            return Guidance(Method.UNKNOWN)
        reading = self._kept.reading(module, offset, Question.WITHOUT_FRAME_POINTER)
        with suppress(DamagedFile, OSError):
            if (binary := self._binary(module)).found.code:
                inside = answer[1] - entry.start
                size = min(entry.end - entry.start, frame_size.LONGEST_FUNCTION)
                measured = frame_size.frame_size(binary.read(offset - inside, size), inside)
                if measured and can_apply(found := rule._replace(cfa=Place(IS_VALUE, 7, measured))):
                    reading = Reading(rule=found)
                    self._kept.put_reading(module, offset, Question.WITHOUT_FRAME_POINTER, reading)
        return Guidance(Method.TABLE, reading.rule or rule)

    def _read_file(
        self, module: Module, reader: CodeReader, offset: int, is_return: bool, has_table: bool
    ) -> Reading:
        binary = self._binary(module)
        address = binary.address(offset)
        table = binary.go_table
        if table and (of_go := go.reading(table, self.architecture, address, is_return)):
            return of_go
        reading = reader.reading(offset, is_return, has_table)
        if is_return and reading == Reading(Call.NONE) and _precedes_function(binary, address):
            return Reading(Call.FUNCTION_START)
        if not (has_table or reading.rule) and _is_entry_code(binary, address):
            return reading._replace(rule=OUTERMOST[self.architecture])
        if reading.call == Call.TO_ANYWHERE and module.file_name.startswith(_C_LIBRARIES):
            return reading._replace(starts_thread=_starts_thread(binary, address))
        return reading

    def _in_load(self, module: Module, load: CodeLoad, offset: int, is_return: bool) -> Guidance:
        if load.eh_frame and (entry := FrameTable(load.eh_frame).first()):
            return _combined(module, self._rule_in(entry, entry.start + offset), Reading())
        if load.name.startswith(_PYTHON_TRAMPOLINE):  # On x86-64 it moves only the stack pointer.
            if is_return and self.architecture == "x86_64":
                return Guidance(Method.INFERRED, _X86_TRAMPOLINE_RULE)
            return Guidance(Method.GUESS)
        method = _without_table(module)
        if (is_return and method == Method.FRAME_POINTER) or not (reader := self._reader(module)):
            return Guidance(method)
        return _combined(module, None, reader.reading(offset, is_return, has_table=False))

    def _new_reader(self, module: Module) -> CodeReader | None:
        """Returns a reader of the module's machine code, unless that is missing or not 64-bit."""
        keeps_frame_pointer = _without_table(module) == Method.FRAME_POINTER
        if module.load:
            if not (code := self._code_of(module.load)):
                return None
            return CodeReader(
                self.architecture,
                lambda offset, size: code[offset : offset + size],
                len(code),
                lambda _: None,
                keeps_frame_pointer,
            )
        binary = self._binary(module)
        if not (file := binary.found.code):
            return None

        def table_start(offset: int) -> int | None:
            entry = binary.frame_entry(address := binary.address(offset))
            return offset - (address - entry.start) if entry else None

        size = max(file.size, *(span.offset + span.size for span in binary.spans), 0)
        return CodeReader(self.architecture, binary.read, size, table_start, keeps_frame_pointer)

    def _code_of(self, load: CodeLoad) -> bytes:
        with suppress(DamagedFile, OSError, IndexError):
            if code := code_store.whole(load, self._search.places.result_files).code:
                return code
            if load.object_identity:
                file = self._search.recorded_object(load.object_identity)
                return file.data(file.sections[load.section])
        return b""

    def _answer(self, module: Module, offset: int) -> Answer | None:
        """Returns what the files say, or what better files said in an earlier build."""
        binary, count = self._binary(module), self._count_in_files(module)
        kept = self._kept.get(module, offset)
        if not binary.spans or (kept and self._kept.table_count(module) > count):
            return kept
        if not binary.found.files[0].headers.wide:  # Its registers have other numbers.
            return None
        address = binary.address(offset)
        if not ((entry := binary.frame_entry(address)) or self._reader(module)):
            return kept
        self._kept.put(module, count, offset, (entry, address))
        return entry, address

    def _count_in_files(self, module: Module) -> int:
        if module not in self._counts:
            binary = self._binary(module)
            self._counts[module] = len(binary.frame_tables) + (1 if binary.found.code else 0)
        return self._counts[module]

    def _rule_in(self, entry: Entry, address: int) -> Rule | None:
        if not (rules := self._rules.get(entry)):
            rules = self._rules[entry] = Rules(entry)
        return rules.at(address)

    def _binary(self, module: Module) -> Binary:
        if module not in self._binaries:
            self._binaries[module] = Binary(module, self._search.find(module))
        return self._binaries[module]


def _combined(module: Module, from_table: Rule | None, reading: Reading) -> Guidance:
    if from_table and from_table.is_signal_frame:
        return Guidance(Method.TABLE, from_table)
    if reading.rule:
        method = Method.TABLE if reading.rule.is_signal_frame else Method.INFERRED
        return Guidance(method, reading.rule, reading.call)
    method = Method.TABLE if from_table else _without_table(module)
    return Guidance(method, from_table, reading.call, reading.starts_thread)


def _without_table(module: Module) -> Method:
    """Returns how to leave a frame of this module where nothing gives a rule."""
    if module.load:
        keeps_one = module.load.way in _WAYS_OF_VIRTUAL_MACHINES
    elif module.process:
        keeps_one = not _VIRTUAL_MACHINES.isdisjoint(module.process.runtimes)
    else:
        runtime = runtimes.runtime_of(module.path)
        keeps_one = runtime is not None and runtime.name == "node"  # V8's built-in functions.
    return Method.FRAME_POINTER if keeps_one else Method.GUESS


def _precedes_function(binary: Binary, address: int) -> bool:
    """Returns whether an address is in no function, and one starts just after it."""
    addresses = np.array([address], np.uint64)
    return not binary.symbols(addresses)[0] and bool(binary.entered_by_return(addresses)[0])


def _is_entry_code(binary: Binary, address: int) -> bool:
    """Returns whether an address without a table is in the code with which the file starts."""
    entry = binary.entry_address
    return (
        entry > 0
        and 0 <= address - entry < _ENTRY_CODE_BYTES
        and not any(map(binary.frame_entry, range(entry, address, 8)))
    )


def _starts_thread(binary: Binary, address: int) -> bool:
    if not (entry := binary.frame_entry(address)):
        return False
    here, after = binary.symbols(np.array([address, entry.end + 15 & -16], np.uint64))
    if here:
        return here.name.startswith(_THREAD_STARTERS)
    return after is not None and after.name.startswith(_AFTER_THREAD_STARTERS)

"""Guides the decoder through the code of one program or library."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.model import Module
from cardprof.symbols.search.search import Search
from cardprof.symbols.unwind import go
from cardprof.symbols.unwind.code_reader import CodeReader
from cardprof.symbols.unwind.frame_table import Entry
from cardprof.symbols.unwind.guidance import Guidance, Method, Question, combined, without_table
from cardprof.symbols.unwind.kept import Answer, Reading
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import IS_VALUE, OUTERMOST, Place, Rule, Rules, can_apply

_ENTRY_CODE_BYTES = 128
_C_LIBRARIES = (b"libc.so", b"libc-", b"libpthread")
_THREAD_STARTERS = (b"start_thread", b"__libc_start_call_main", b"__libc_start_main")
# In a stripped glibc, the first two of those stand just before these.
_AFTER_THREAD_STARTERS = (b"pthread_create", b"__libc_start_main")


class FileGuide:
    """Answers from a module's files, or from what better files said in an earlier build.

    `reader` gives the reader of a guide's code. Its owner keeps only so many of those.
    """

    def __init__(
        self,
        module: Module,
        search: Search,
        architecture: str,
        reader: Callable[["FileGuide"], CodeReader | None],
    ) -> None:
        self._module, self._architecture, self._reader = module, architecture, reader
        self._binary = binary = Binary(module, search.find(module))
        self._kept = search.places.unwind_entries.of(module)
        self._count_in_files = len(binary.frame_tables) + (1 if binary.found.code else 0)
        self.table_count = max(self._count_in_files, self._kept.table_count)
        self._functions: dict[Entry, Rules] = {}

    def guidance(self, offset: int, question: Question) -> Guidance:
        if not (answer := self._answer(offset)):
            return Guidance(Method.UNKNOWN)
        rule = self._rule(answer)
        if question == Question.INTERRUPTED and rule:
            return Guidance(Method.TABLE, rule)
        if question == Question.WITHOUT_FRAME_POINTER:
            return self._measured(offset, answer, rule)
        reading = self._kept.reading(offset, question)
        if reader := self._reader(self):
            with suppress(DamagedFile, OSError):
                is_return = question == Question.BEFORE_RETURN_ADDRESS
                reading = self._read_code(reader, offset, is_return, bool(rule))
                self._kept.put_reading(offset, question, reading)
        return combined(rule, reading, self._without_table)

    def new_reader(self) -> CodeReader | None:
        """Returns a reader of the machine code, unless that is missing."""
        binary = self._binary
        if not (file := binary.found.code):
            return None

        def table_start(offset: int) -> int | None:
            entry = binary.frame_entry(address := binary.address(offset))
            return offset - (address - entry.start) if entry else None

        size = max(file.size, *(span.offset + span.size for span in binary.spans), 0)
        keeps_one = self._without_table == Method.FRAME_POINTER
        return CodeReader(self._architecture, binary.read, size, table_start, keeps_one)

    @cached_property
    def _without_table(self) -> Method:
        return without_table(self._module)

    def _answer(self, offset: int) -> Answer | None:
        binary = self._binary
        if not binary.spans:
            return self._kept.get(offset)
        if self.table_count > self._count_in_files and (kept := self._kept.get(offset)):
            return kept
        if not binary.found.files[0].headers.wide:  # Its registers have other numbers.
            return None
        address = binary.address(offset)
        if not ((entry := binary.frame_entry(address)) or binary.found.code):
            return self._kept.get(offset)
        if entry not in self._functions:  # One answer stands for its whole function.
            self._kept.put(self._count_in_files, offset, (entry, address))
        return entry, address

    def _rule(self, answer: Answer) -> Rule | None:
        entry, address = answer
        if not entry:
            return None
        if not (rules := self._functions.get(entry)):
            rules = self._functions[entry] = Rules(entry)
        return rules.at(address)

    def _measured(self, offset: int, answer: Answer, rule: Rule | None) -> Guidance:
        """Returns the table's rule, counted from the stack pointer if the frame's size is fixed."""
        from cardprof.symbols.unwind import frame_size  # Its library is slow to import.

        entry, address = answer
        if not (entry and rule):
            return Guidance(Method.UNKNOWN)
        reading = self._kept.reading(offset, Question.WITHOUT_FRAME_POINTER)
        with suppress(DamagedFile, OSError):
            if self._binary.found.code:
                inside = address - entry.start
                size = min(entry.end - entry.start, frame_size.LONGEST_FUNCTION)
                measured = frame_size.frame_size(self._binary.read(offset - inside, size), inside)
                if measured and can_apply(found := rule._replace(cfa=Place(IS_VALUE, 7, measured))):
                    reading = Reading(rule=found)
                    self._kept.put_reading(offset, Question.WITHOUT_FRAME_POINTER, reading)
        return Guidance(Method.TABLE, reading.rule or rule)

    def _read_code(
        self, reader: CodeReader, offset: int, is_return: bool, has_table: bool
    ) -> Reading:
        binary = self._binary
        address = binary.address(offset)
        table = binary.go_table
        if table and (of_go := go.reading(table, self._architecture, address, is_return)):
            return of_go
        reading = reader.reading(offset, is_return, has_table)
        if is_return and reading == Reading(Call.NONE) and _precedes_function(binary, address):
            return Reading(Call.FUNCTION_START)
        if not (has_table or reading.rule) and _is_entry_code(binary, address):
            return reading._replace(rule=OUTERMOST[self._architecture])
        if reading.call == Call.TO_ANYWHERE and self._module.file_name.startswith(_C_LIBRARIES):
            return reading._replace(starts_thread=_starts_thread(binary, address))
        return reading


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

"""Tells the decoder how to get from a location to its caller, and how far to believe that."""

from contextlib import suppress
from functools import lru_cache

from cardprof.common.errors import DamagedFile
from cardprof.symbols.jit import code_store
from cardprof.symbols.model import CodeLoad, Kind, Module, Way
from cardprof.symbols.search.search import Search
from cardprof.symbols.unwind.code_reader import ARCHITECTURES, CodeReader
from cardprof.symbols.unwind.file_guide import FileGuide
from cardprof.symbols.unwind.frame_table import Entry, FrameTable
from cardprof.symbols.unwind.guidance import Guidance, Method, Question, combined, without_table
from cardprof.symbols.unwind.kept import Reading
from cardprof.symbols.unwind.returns import Call
from cardprof.symbols.unwind.rules import FROM_CFA, IN_MEMORY, IS_VALUE, Place, Rule, Rules

_RUN_TIME_CODE = (Kind.UNANNOUNCED, Kind.AMBIGUOUS, Kind.REPLACED)
_PYTHON_TRAMPOLINE = b"py::"
_X86_TRAMPOLINE_RULE = Rule(Place(IS_VALUE, 7, 16), ((16, Place(IN_MEMORY, FROM_CFA, -8)),))
_KEPT_READERS = 256


class Unwinder:
    def __init__(self, search: Search) -> None:
        self.architecture = ""
        self._search = search
        self._files: dict[Module, FileGuide] = {}
        self._rules: dict[Entry, Rules] = {}  # Of code loads.
        self._file_reader = lru_cache(_KEPT_READERS)(FileGuide.new_reader)
        self._load_reader = lru_cache(_KEPT_READERS)(self._new_reader)

    def table_count(self, module: Module) -> int:
        """Returns how many sources of rules a file has: its tables, and its code.

        It grows when better files turn up, which is when stacks are worth unwinding again.
        """
        return self._file(module).table_count

    def guidance(self, module: Module, offset: int, question: Question) -> Guidance:
        """Returns what is known of a location."""
        if self.architecture not in ARCHITECTURES:
            return Guidance(Method.UNKNOWN)
        if module.kind == Kind.FILE:
            return self._in_file(module, offset, question)
        if question == Question.WITHOUT_FRAME_POINTER:
            return Guidance(Method.UNKNOWN)
        if module.load:
            is_return = question == Question.BEFORE_RETURN_ADDRESS
            return self._in_load(module, module.load, offset, is_return)
        if module.kind in _RUN_TIME_CODE:
            return Guidance(without_table(module))
        return Guidance(Method.UNKNOWN, call=Call.NONE)

    def is_uniform(self, module: Module) -> bool:
        """Returns whether all of a module's locations get the same guidance, now and later."""
        if module.load:
            return module.load.way == Way.PERF_MAP  # It gives neither code nor a table.
        # A process may yet turn out to have a virtual machine.
        return module.kind in _RUN_TIME_CODE and without_table(module) == Method.FRAME_POINTER

    def _file(self, module: Module) -> FileGuide:
        if not (guide := self._files.get(module)):
            guide = FileGuide(module, self._search, self.architecture, self._file_reader)
            self._files[module] = guide
        return guide

    def _in_file(self, module: Module, offset: int, question: Question) -> Guidance:
        guide, known = self._file(module), self._search.places.known_rules
        if known is None or not module.identity:
            return guide.guidance(offset, question)
        key = module.identity, module.path, guide.table_count, offset, question
        if (found := known.get(key)) is None:
            found = known[key] = guide.guidance(offset, question)
        return found

    def _in_load(self, module: Module, load: CodeLoad, offset: int, is_return: bool) -> Guidance:
        method = without_table(module)
        if load.eh_frame and (entry := FrameTable(load.eh_frame).first()):
            if entry not in self._rules:
                self._rules[entry] = Rules(entry)
            return combined(self._rules[entry].at(entry.start + offset), Reading(), method)
        if load.name.startswith(_PYTHON_TRAMPOLINE):  # On x86-64 it moves only the stack pointer.
            if is_return and self.architecture == "x86_64":
                return Guidance(Method.INFERRED, _X86_TRAMPOLINE_RULE)
            return Guidance(Method.GUESS)
        keeps_frame_pointer = method == Method.FRAME_POINTER
        if (is_return and keeps_frame_pointer) or not (reader := self._load_reader(module)):
            return Guidance(method)
        return combined(None, reader.reading(offset, is_return, has_table=False), method)

    def _new_reader(self, module: Module) -> CodeReader | None:
        """Returns a reader of a code load's machine code, unless that is missing."""
        if not (module.load and (code := self._code_of(module.load))):
            return None
        return CodeReader(
            self.architecture,
            lambda offset, size: code[offset : offset + size],
            len(code),
            lambda _: None,
            without_table(module) == Method.FRAME_POINTER,
        )

    def _code_of(self, load: CodeLoad) -> bytes:
        with suppress(DamagedFile, OSError, IndexError):
            if code := code_store.whole(load, self._search.places.result_files).code:
                return code
            if load.object_identity:
                file = self._search.recorded_object(load.object_identity)
                return file.data(file.sections[load.section])
        return b""

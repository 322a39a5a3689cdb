"""Gives the decoder the unwind rule for a location."""

from typing import Literal

from cardprof.symbols.elf.binary import Binary
from cardprof.symbols.model import Kind, Module
from cardprof.symbols.search.search import Search
from cardprof.symbols.unwind.frame_table import Entry, FrameTable
from cardprof.symbols.unwind.kept import Answer
from cardprof.symbols.unwind.rules import IN_MEMORY, IS_VALUE, Place, Rule, Rules

FRAME_POINTER: Literal["frame pointer"] = "frame pointer"

_RUN_TIME_CODE = (Kind.JIT, Kind.UNANNOUNCED, Kind.AMBIGUOUS, Kind.REPLACED)
# arm64's sigreturn trampoline has no table. Linux's signal frame has x0 this far above sp,
# followed by x1 to x30, sp and pc.
_ARM64_SIGRETURN = bytes.fromhex("681180d2010000d4")
_ARM64_SIGNAL_RULE = Rule(
    Place(IS_VALUE, 31), tuple((n, Place(IN_MEMORY, 31, 312 + 8 * n)) for n in range(33)), True
)


class Unwinder:
    def __init__(self, search: Search) -> None:
        self._search, self._kept = search, search.places.unwind_entries
        self._binaries: dict[Module, Binary] = {}
        self._rules: dict[Entry, Rules] = {}

    def table_count(self, module: Module) -> int:
        """Returns how many sources of rules the module has: its tables, and its code.

        It grows when better files turn up, which is when stacks are worth unwinding again.
        """
        return max(self._count_in_files(module), self._kept.table_count(module))

    def rule(self, module: Module, offset: int) -> Rule | Literal["frame pointer"] | None:
        """Returns the rule at a location, or FRAME_POINTER for code that is known to have none.

        None cuts the stack, because guessing across a missing file would invent callers.
        """
        if module.kind in _RUN_TIME_CODE:
            entry = FrameTable(module.load.eh_frame).first() if module.load else None
            return self._rule_in(entry, entry.start + offset) if entry else FRAME_POINTER
        if module.kind != Kind.FILE:
            return None
        code = self._binary(module).found.code
        if code and module.path == b"[vdso]" and offset < code.size:
            nearby = code.read(max(offset - 4, 0), min(16, code.size - offset))
            if nearby.find(_ARM64_SIGRETURN) in (0, 4, 5):  # At its svc, its start, or just before.
                return _ARM64_SIGNAL_RULE
        if not (answer := self._answer(module, offset)):
            return None
        entry, address = answer
        return self._rule_in(entry, address) if entry else FRAME_POINTER

    def _answer(self, module: Module, offset: int) -> Answer | None:
        """Returns what the files say, or what better files said in an earlier build."""
        binary, count = self._binary(module), self._count_in_files(module)
        kept = self._kept.get(module, offset)
        if not binary.spans or (kept and self._kept.table_count(module) > count):
            return kept
        address = binary.address(offset)
        if not ((entry := binary.frame_entry(address)) or binary.found.code):
            return kept
        self._kept.put(module, count, offset, (entry, address))
        return entry, address

    def _count_in_files(self, module: Module) -> int:
        binary = self._binary(module)
        return len(binary.frame_tables) + (1 if binary.found.code else 0)

    def _rule_in(self, entry: Entry, address: int) -> Rule | None:
        if entry not in self._rules:
            self._rules[entry] = Rules(entry)
        return self._rules[entry].at(address)

    def _binary(self, module: Module) -> Binary:
        if module not in self._binaries:
            self._binaries[module] = Binary(module, self._search.find(module))
        return self._binaries[module]

"""Gives an address in a Go program its function, its lines and the size of its frame.

The layouts are those of `runtime/symtab.go` and `runtime/runtime2.go` in Go 1.2, 1.16, 1.18 and
1.20. Later versions keep the last one.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from cardprof.common.errors import DamagedFile
from cardprof.common.text import text
from cardprof.symbols.elf.elf_file import ElfFile, string_at
from cardprof.symbols.elf.symbol_table import Symbol, SymbolTable
from cardprof.symbols.go.image import Image, is_go
from cardprof.symbols.model import SourceFrame

_VERSIONS = {0xFFFFFFFB: 2, 0xFFFFFFFA: 16, 0xFFFFFFF0: 18, 0xFFFFFFF1: 20}  # Go 1.N, by magic.
_INLINE_PC_TABLE = 2
_NO_DATA = 0xFFFFFFFF
_FIRST_PC_WORD, _TEXT_WORD = 20, 22  # In the module data.
# The word that points to the functions' data has moved from version to version.
_FUNCTION_DATA_WORDS = range(36, 48)
_TREES_TO_TRY = 8
_MOST_INLINED_FRAMES = 256
_MALFORMED = (struct.error, IndexError, OverflowError, DamagedFile)

_PcTable = tuple[list[int], list[int]]  # Where each run of instructions ends, and its value.


class _Record(NamedTuple):
    """What the table says of one function. Its pc tables are given by their offsets."""

    start: int
    name: int
    frame_sizes: int
    files: int
    lines: int
    unit: int
    inlined: int  # 0 if nothing is.
    tree: int  # An address or, from Go 1.18 on, an offset in the functions' data.


class FunctionTable:
    """One Go program's function table. A damaged entry gives no answer, and raises nothing."""

    @classmethod
    def of(cls, file: ElfFile) -> "FunctionTable | None":
        """Returns the file's table, or None if it has no sound one."""
        if is_go(file):
            image = Image(file)
            for address, data in image.function_tables():
                with suppress(*_MALFORMED, ValueError):
                    return cls(image, address, data)
        return None

    def __init__(self, image: Image, address: int, data: bytes) -> None:
        self._image, self._address, self._data = image, address, data
        self._pc_tables: dict[int, _PcTable] = {}
        self._version = _VERSIONS[self._unpack("I", 0)[0]]
        self._instruction_bytes = data[6]
        count, *header = self._unpack(8 * image.word, 8)
        if self._version == 2:
            self._names = self._pcs = self._records = 0
            index_at = 8 + image.word_bytes
        else:
            offsets = header[1:6] if self._version == 16 else header[2:7]
            self._names, self._units, self._files, self._pcs, self._records = offsets
            index_at = self._records
        width = 4 if self._version >= 18 else image.word_bytes
        index = np.frombuffer(data, f"{image.order}u{width}", 2 * count + 1, index_at)
        self._bounds, self._record_offsets = index[::2].astype(np.uint64), index[1::2]
        if self._version == 2:
            (self._files,) = self._unpack("I", index_at + index.nbytes)
        if self._version >= 18:
            self._bounds += np.uint64(self._module_data[_TEXT_WORD])
        elif not self._bounds[0]:
            self._bounds = np.array(image.pointers(address + index_at, len(index))[::2], np.uint64)
        if not count or (self._bounds[1:] < self._bounds[:-1]).any():
            raise DamagedFile("its Go functions are out of order")

    @cached_property
    def symbols(self) -> SymbolTable:
        """The functions, for a file that has lost its symbols."""

        def symbol(number: int) -> Symbol:
            name = b""
            with suppress(*_MALFORMED):
                name = string_at(self._data, self._names + self._record(number).name)
            return Symbol(name, int(self._bounds[number]))

        starts, ends = self._bounds[:-1], self._bounds[1:]
        return SymbolTable(starts, ends, lambda numbers: list(map(symbol, numbers.tolist())))

    def chain(self, address: int) -> tuple[SourceFrame, ...]:
        """Returns the frames at an address, innermost first."""
        frames: list[SourceFrame] = []
        with suppress(*_MALFORMED):
            function = self._record_at(address)
            offset = address - function.start
            while len(frames) < _MOST_INLINED_FRAMES:
                file, line = (self._value(t, offset) for t in (function.files, function.lines))
                if file < 0 or line < 0:
                    break
                name, call = function.name, self._value(function.inlined, offset)
                is_inlined = call >= 0 and self._tree_base is not None
                if is_inlined:
                    name, offset = self._inlined_call(function, call, self._tree_base or 0)
                shown = text(string_at(self._data, self._names + name))
                frames.append(SourceFrame(shown, self._file_name(function, file), line))
                if not is_inlined:
                    return tuple(frames)
        return ()

    def frame_size(self, address: int) -> int | None:
        """Returns how far the stack pointer is below where it was at the function's entry."""
        with suppress(*_MALFORMED):
            function = self._record_at(address)
            if (size := self._value(function.frame_sizes, address - function.start)) >= 0:
                return size
        return None

    def _unpack(self, layout: str, at: int) -> tuple[int, ...]:
        return struct.unpack_from(self._image.order + layout, self._data, at)

    @cached_property
    def _module_data(self) -> list[int]:
        """Raises DamagedFile if no record agrees with the table on where the code starts."""
        for words in self._image.module_data(self._address):
            if words[_TEXT_WORD] + int(self._bounds[0]) == words[_FIRST_PC_WORD] > 0:
                return words
        raise DamagedFile("its Go module data is missing")

    def _record_at(self, address: int) -> _Record:
        if not self._bounds[0] <= address < self._bounds[-1]:
            raise IndexError
        return self._record(int(self._bounds.searchsorted(np.uint64(address), "right")) - 1)

    def _record(self, number: int) -> _Record:
        version, word_bytes = self._version, self._image.word_bytes
        at = self._records + int(self._record_offsets[number])
        at += 4 if version >= 18 else word_bytes
        name, _, _, frame_sizes, files, lines, table_count, unit = self._unpack("8I", at)
        at += {2: 32, 16: 36, 18: 36, 20: 40}[version]
        data_count, tree_number = self._data[at - 1], 4 if version == 2 else 3
        inlined = tree = 0
        if table_count > _INLINE_PC_TABLE and data_count > tree_number:
            (inlined,) = self._unpack("I", at + 4 * _INLINE_PC_TABLE)
            at += 4 * table_count
            if version >= 18:
                (tree,) = self._unpack("I", at + 4 * tree_number)
            else:
                at += -at % word_bytes + word_bytes * tree_number
                (tree,) = self._image.pointers(self._address + at, 1)
        start = int(self._bounds[number])
        return _Record(start, name, frame_sizes, files, lines, unit, inlined, tree)

    def _file_name(self, function: _Record, number: int) -> str:
        if self._version == 2:
            (at,) = self._unpack("I", self._files + 4 * number)
        else:
            at = self._files + self._unpack("I", self._units + 4 * (function.unit + number))[0]
        return text(string_at(self._data, at))

    def _inlined_call(self, function: _Record, number: int, tree_base: int) -> tuple[int, int]:
        """Returns an inlined function's name, and the offset of an instruction at its call."""
        layout = struct.Struct(self._image.order + ("4xII4x" if self._version >= 20 else "12xII"))
        address = tree_base + function.tree + number * layout.size
        return layout.unpack(self._image.read(address, layout.size))

    @cached_property
    def _tree_base(self) -> int | None:
        """What the addresses of inline trees count from, or None if they cannot be read."""
        bases = [0]
        if self._version >= 18:
            bases = [self._module_data[word] for word in _FUNCTION_DATA_WORDS]
        return next(filter(self._has_sound_trees, bases), None)

    def _has_sound_trees(self, base: int) -> bool:
        """Returns whether, from this base, the first trees have names and lead outwards."""
        has_names = False  # The first name is at 0, but a tree of only zeros is none.
        try:
            for function in islice(self._with_trees(), _TREES_TO_TRY):
                for call in set(self._pc_table(function.inlined)[1]) - {-1}:
                    name, offset = self._inlined_call(function, call, base)
                    has_names |= name > 0
                    starts_a_name = not (name and self._data[self._names + name - 1])
                    is_inside = self._value(function.lines, offset) >= 0
                    leads_out = is_inside and self._value(function.inlined, offset) < call
                    if not (leads_out and (starts_a_name or self._version == 2)):
                        return False
        except _MALFORMED:
            return False
        return has_names

    def _with_trees(self) -> Iterator[_Record]:
        records = map(self._record, range(len(self._record_offsets)))
        return (record for record in records if record.inlined and record.tree != _NO_DATA)

    def _value(self, table: int, offset: int) -> int:
        """Returns a pc table's value at an offset in its function, or -1."""
        ends, values = self._pc_table(table)
        run = bisect_right(ends, offset)
        return values[run] if run < len(values) else -1

    def _pc_table(self, table: int) -> _PcTable:
        """Decodes pairs of numbers: a change of the value, and how many instructions have it."""
        if table not in self._pc_tables:
            ends: list[int] = []
            values: list[int] = []
            numbers, end, value = self._numbers(self._pcs + table), 0, -1
            while table and ((change := next(numbers)) or not ends):
                value += ~(change >> 1) if change & 1 else change >> 1
                end += next(numbers) * self._instruction_bytes
                ends.append(end)
                values.append(value)
            self._pc_tables[table] = ends, values
        return self._pc_tables[table]

    def _numbers(self, at: int) -> Iterator[int]:
        """Yields numbers of variable length. Raises IndexError at the end of the data."""
        number = shift = 0
        while True:
            byte = self._data[at]
            number |= (byte & 0x7F) << min(shift, 35)
            at, shift = at + 1, shift + 7
            if byte < 0x80:
                yield number
                number = shift = 0

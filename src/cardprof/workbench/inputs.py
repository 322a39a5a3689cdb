"""Writes the contents of the trials' buffers into a job's folder."""

import hashlib
import math
import shutil
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cardprof.common.errors import CardprofError
from cardprof.common.text import spelt_bytes
from cardprof.common.trials.value_types import ELEMENTS, ValueType
from cardprof.proto.trials_pb2 import Argument, Buffer
from cardprof.workbench.formulas import Number

LARGEST_BUFFER = 16 << 30
_STEP = 1 << 20  # Elements.
_RANDOM_INTEGERS = 100  # They start at 0, and stay below the buffer's length, to suit an index.
_BY_DTYPE = {np.dtype(ValueType(element).code): element for element in ELEMENTS}
_BY_DTYPE |= {np.dtype(bool): "uchar", np.dtype("F"): "float", np.dtype("D"): "double"}
# A .npy file's header is a Python literal, so Python's parser has its say.
_ERRORS_OF_NPY = (ValueError, TypeError, OverflowError, EOFError, SyntaxError, TokenError)


class _Series(NamedTuple):
    """Contents that are the same from their start on, for any length."""

    seed: str
    element: str
    fill: str
    numbers: tuple[Number, ...]


class Inputs:
    """Files are named after their contents, so equal jobs are equal to the byte."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._longest: dict[_Series, int] = {}
        self.loaded = cache(self._loaded)

    def generated(
        self, name: str, kind: ValueType, count: int, fill: str, numbers: tuple[Number, ...]
    ) -> Buffer:
        """Returns a buffer of `count` values, whose file `write` makes.

        It raises ValueError or ArithmeticError if the numbers do not suit.
        """
        if (size := count * kind.size) > LARGEST_BUFFER:
            raise ValueError(f"it is over the limit of {LARGEST_BUFFER >> 30} GiB")
        if fill == "zeros":
            return Buffer(bytes=size)
        floats = [float(number) for number in numbers]
        if fill != "constant" and not math.isfinite(sum(map(abs, floats))):
            raise ValueError(f"the numbers of {fill} are too large, or are not numbers")
        if fill == "random":
            numbers = numbers or (0, 1 if kind.is_float else min(count, _RANDOM_INTEGERS))
            if not numbers[0] < numbers[1]:
                raise ValueError("random:LOW:HIGH needs LOW below HIGH")
        bounds = (numbers[0], numbers[1] - (not kind.is_float)) if fill == "random" else numbers[:1]
        for number in bounds:
            ValueType(kind.element).packed([str(number)])
        series = _Series(name if fill == "random" else "", kind.element, fill, numbers)
        self._longest[series] = max(count * kind.stride, self._longest.get(series, 0))
        return Buffer(bytes=size, file=_name_of(series))

    def write(self) -> None:
        sizes = (n * ValueType(series.element).size for series, n in self._longest.items())
        if (total := sum(sizes)) > shutil.disk_usage(self._folder).free:
            raise CardprofError(
                f"the inputs need {spelt_bytes(total)} in {self._folder.parent}; set TMPDIR to a "
                "larger folder"
            )
        for series, count in self._longest.items():
            with (self._folder / _name_of(series)).open("wb") as file, np.errstate(all="ignore"):
                for part in _contents(series, count):
                    file.write(part.astype("<" + ValueType(series.element).code).data)

    def stored(self, pieces: Iterable[bytes]) -> str:
        """Writes a content, and returns its file's name."""
        digest, draft = hashlib.sha256(), self._folder / "draft"
        with draft.open("wb") as file:
            for piece in pieces:
                digest.update(piece)
                file.write(piece)
        return draft.rename(self._folder / digest.hexdigest()[:32]).name

    def _loaded(self, path: Path, element: str | None) -> Argument:
        """Returns the content of a .npy file, as that type of element or else as its own."""
        array = _array(path)
        if array.dtype.kind == "c":
            array = np.ascontiguousarray(array).view(array.real.dtype)
        if not (element := element or _BY_DTYPE.get(array.dtype.newbyteorder("="))):
            raise CardprofError(f"{path} holds {array.dtype}, which no kernel takes")
        kind = ValueType(element)
        with np.errstate(all="ignore"):
            converted = np.ascontiguousarray(array, "<" + kind.code).reshape(-1)
        if not kind.is_float and not np.array_equal(converted, array.reshape(-1)):
            raise CardprofError(f"{path} has values that do not fit {element}")
        name = self.stored(converted[at : at + _STEP].tobytes() for at in _starts(len(converted)))
        return Argument(type=element, buffer=Buffer(bytes=converted.nbytes, file=name))


def _array(path: Path) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.lib.format.open_memmap(path, "r")
    except _ERRORS_OF_NPY as error:
        raise CardprofError(f"{path} is not an array from numpy.save: {error}") from None
    if array.dtype.kind not in "biufc" or not 0 < array.nbytes <= LARGEST_BUFFER:
        raise CardprofError(f"{path} must hold numbers, and 1 byte to {LARGEST_BUFFER >> 30} GiB")
    return array


def _starts(count: int) -> range:
    return range(0, count, _STEP)


def _name_of(series: _Series) -> str:
    return hashlib.sha256(repr(series).encode()).hexdigest()[:32]


def _contents(series: _Series, count: int) -> Iterator[NDArray[Any]]:
    kind, numbers = ValueType(series.element), series.numbers
    generator = np.random.default_rng(list(series.seed.encode()))
    for at in _starts(count):
        length = min(_STEP, count - at)
        if series.fill == "constant":
            yield np.full(length, numbers[0], kind.code)
        elif series.fill == "range":
            start, step = numbers[0] if numbers else 0, numbers[1] if numbers[1:] else 1
            places = np.arange(at, at + length, dtype=np.uint64)
            if isinstance(start, int) and isinstance(step, int) and not kind.is_float:
                yield np.uint64(start % 2**64) + np.uint64(step % 2**64) * places  # It wraps.
            else:
                yield float(start) + float(step) * places
        elif kind.is_float:
            yield generator.uniform(numbers[0], numbers[1], length)
        else:
            low, high = map(math.ceil, numbers)
            yield generator.integers(low, high, length, np.int64 if low < 0 else np.uint64)

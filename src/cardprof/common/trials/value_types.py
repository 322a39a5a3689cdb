"""The types of a kernel's scalars and of its buffers' elements, such as `int` and `float4`."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

# By OpenCL's name: the code that `struct` and numpy have for it.
_CODES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I"}
_CODES |= {"long": "q", "ulong": "Q", "half": "e", "float": "f", "double": "d"}
_OTHER_NAMES = {
    **{f"unsigned {name}": f"u{name}" for name in ("char", "short", "int", "long")},
    "unsigned": "uint",
    "signed char": "char",
    "bool": "uchar",
    "size_t": "ulong",
    "long long": "long",
    "unsigned long long": "ulong",
    "float32": "float",
    "float64": "double",
    # `int8`, `int16` and `float16` are vectors in OpenCL, so numpy's meaning of them is not taken.
    "int32": "int",
    "uint32": "uint",
    "int64": "long",
    "uint64": "ulong",
    "int8_t": "char",
    "int16_t": "short",
    "int32_t": "int",
    "int64_t": "long",
    "uint8_t": "uchar",
    "uint16_t": "ushort",
    "uint32_t": "uint",
    "uint64_t": "ulong",
}
_VECTOR = re.compile(r"([a-z]+)(2|3|4|8|16)?")
ELEMENTS = tuple(_CODES)


class ValueType(NamedTuple):
    element: str
    lanes: int = 1
    stride: int = 1  # In elements. OpenCL gives a vector of three the room of four.

    @classmethod
    def named(cls, name: str, pads_three: bool = True) -> "ValueType | None":
        name = " ".join(name.lower().split())
        found = _VECTOR.fullmatch(_OTHER_NAMES.get(name, name))
        if not (found and found[1] in _CODES):
            return None
        lanes = int(found[2] or 1)
        return cls(found[1], lanes, 4 if lanes == 3 and pads_three else lanes)

    @property
    def name(self) -> str:
        return self.element + (str(self.lanes) if self.lanes > 1 else "")

    @property
    def code(self) -> str:
        return _CODES[self.element]

    @property
    def is_float(self) -> bool:
        return self.code in "efd"

    @property
    def element_bytes(self) -> int:
        return struct.calcsize("<" + self.code)

    @property
    def size(self) -> int:
        return self.element_bytes * self.stride

    def reads_like(self, other: "ValueType") -> bool:
        """Returns whether their elements differ by no more than a sign."""
        return self.code.lower() == other.code.lower()

    def packed(self, numbers: Sequence[str]) -> bytes:
        """Returns one value's bytes. A single number fills all lanes. Raises ValueError."""
        if len(numbers) not in (1, self.lanes):
            raise ValueError(f"{self.name} does not have {len(numbers)} lanes")
        try:
            values = [float(each) if self.is_float else int(each) for each in numbers]
            values = values * (self.lanes // len(values)) + [0] * (self.stride - self.lanes)
            return struct.pack(f"<{self.stride}{self.code}", *values)
        except (ValueError, OverflowError, struct.error):
            raise ValueError(f"{':'.join(numbers)} does not fit {self.name}") from None

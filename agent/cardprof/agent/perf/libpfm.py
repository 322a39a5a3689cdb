"""Vendors' names for events, from libpfm4 if the card has it."""

import ctypes
import weakref
from collections.abc import Iterator
from contextlib import suppress
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p

from cardprof.agent.perf.pmus import Encoding
from cardprof.common.perf_abi import Attributes

_PERF_EVENT_INTERFACE = 1
_ALL_LEVELS = 0b1001
_CORE_PMU = _UNIT_MASK = 1
_MOST_PMUS = 2048


class _Request(ctypes.Structure):
    _fields_ = (
        ("attributes", c_void_p),
        ("full_name", c_void_p),
        ("size", c_size_t),
        ("outputs", c_int * 4),
    )


class _PmuInfo(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("size", c_size_t),
        ("number", c_int),
        ("type", c_int),
        ("event_count", c_int),
        ("first_event", c_int),
        ("limits", c_int * 3),
        ("is_present", c_uint, 1),
    )


_ENTRY = (
    ("name", c_char_p),
    ("description", c_char_p),
    ("equivalent", c_char_p),
    ("size", c_size_t),
    ("code", c_uint64),
)


class _EventInfo(ctypes.Structure):
    _fields_ = (*_ENTRY, ("numbers", c_int * 3), ("attribute_count", c_int), ("rest", c_int * 2))


class _AttributeInfo(ctypes.Structure):
    _fields_ = (*_ENTRY, ("type", c_int), ("rest", c_int * 3), ("default", c_uint64))


class Libpfm:
    """The loaded library. Its tables take megabytes, so it is unloaded when this is freed."""

    def __init__(self) -> None:
        self._library: ctypes.PyDLL | None = None
        with suppress(OSError):
            library = ctypes.PyDLL("libpfm.so.4")  # It is not thread-safe, so the GIL is kept.
            weakref.finalize(self, ctypes.PyDLL(None).dlclose, c_void_p(library._handle))
            self._library = None if library.pfm_initialize() else library

    @property
    def is_installed(self) -> bool:
        return self._library is not None

    def encode(self, name: str) -> Encoding | None:
        if not self._library:
            return None
        room = ctypes.create_string_buffer(256)  # Its perf_event_attr may be longer than ours.
        request = _Request(ctypes.addressof(room), size=ctypes.sizeof(_Request))
        arguments = name.encode(), _ALL_LEVELS, _PERF_EVENT_INTERFACE, byref(request)
        if self._library.pfm_get_os_event_encoding(*arguments):
            return None
        found = Attributes.parse(room.raw)
        return Encoding(name, found.type, found.config, found.config1, found.config2)

    def events(self) -> Iterator[tuple[str, str]]:
        """Yields the name and description of each event of this card's cores."""
        if not (library := self._library):
            return
        for number in range(_MOST_PMUS):
            pmu = _PmuInfo(size=ctypes.sizeof(_PmuInfo))
            if library.pfm_get_pmu_info(number, byref(pmu)):
                continue
            index = pmu.first_event if pmu.is_present and pmu.type == _CORE_PMU else -1
            while index != -1:
                yield from _with_masks(library, index)
                index = library.pfm_get_event_next(index)


def _with_masks(library: ctypes.PyDLL, index: int) -> list[tuple[str, str]]:
    """Returns an event's name and description, once for each of its unit masks."""
    event = _EventInfo(size=ctypes.sizeof(_EventInfo))
    if library.pfm_get_event_info(index, 0, byref(event)):
        return []
    found = []
    for number in range(event.attribute_count):
        mask = _AttributeInfo(size=ctypes.sizeof(_AttributeInfo))
        failed = library.pfm_get_event_attr_info(index, number, 0, byref(mask))
        if not failed and mask.type == _UNIT_MASK:
            found.append((b"%s.%s" % (event.name, mask.name), mask.description))
    return [
        (name.decode().lower(), (description or b"").decode(errors="replace"))
        for name, description in found or [(event.name, event.description)]
    ]

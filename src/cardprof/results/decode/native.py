"""The C decoder's interface. It mirrors the files in c/."""

import ctypes
from collections.abc import Callable
from ctypes import POINTER, c_int, c_int32, c_size_t, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.common.native import native_path

LINUX_SPACE, GUEST_SPACE = 0, 1
ROOT_NODE, CUT_NODE = 0, 1  # The empty stack, and the one that has only the mark of a cut.
MACHINES = {"x86_64": 1, "aarch64": 2}

NODE = np.dtype([("parent", "<u4"), ("label", "<u4")])
LOCATION = np.dtype([("module", "<u8"), ("offset", "<u8")])
SUM = np.dtype(
    [("group", "<u4"), ("label", "<u4"), ("count", "<f8"), ("weight", "<f8"), ("total", "<f8")]
)
SMALLEST_SWITCH = 24  # The bytes of a context switch record.
# A turn is a thread coming onto a CPU (the first two kinds) or leaving it, or a loss of turns.
BEGAN, EXECUTED, BLOCKED, PREEMPTED, EXITED, LOST = range(6)
TURN = np.dtype([("time", "<i8"), ("tid", "<u4"), ("cpu", "<u2"), ("kind", "<u2")])
MOVE = np.dtype([("stack", "u1"), ("is_cut", "u1"), ("kept", "<u2"), ("added", "<u2")])
DECODED_COLUMNS = ("time", "period", "move", "location", "thread", "cpu", "event")

AskThread = ctypes.CFUNCTYPE(c_uint64, c_uint32, c_uint32)
AskPlace = ctypes.CFUNCTYPE(c_uint32, c_uint32, c_uint64)
AskRule = ctypes.CFUNCTYPE(c_uint32, c_uint32, c_uint64, c_int)


class Questions(ctypes.Structure):
    """The callbacks through which C asks Python."""

    _fields_ = (("thread", AskThread), ("region", AskPlace), ("rule", AskRule))


class Save(ctypes.Structure):
    """Where a frame has saved one of its caller's registers."""

    _fields_ = (("target", c_uint8), ("kind", c_uint8), ("base", c_uint8), ("offset", c_int32))


class Rule(ctypes.Structure):
    """How to get from a frame's registers to its caller's."""

    _fields_ = (
        ("kind", c_uint8),
        ("cfa_register", c_uint8),
        ("cfa_is_in_memory", c_uint8),
        ("is_signal_frame", c_uint8),
        ("call", c_uint8),
        ("starts_thread", c_uint8),
        ("cfa_offset", c_int32),
        ("cfa_addend", c_int32),
        ("count", c_uint32),
        ("saves", Save * 33),
    )


class Tally(ctypes.Structure):
    """Counts of damaged records, of Linux's throttlings, and of each event's cut stacks."""

    _fields_ = (("malformed", c_uint64), ("throttles", c_uint64), ("cut", c_void_p))


class Labelled(ctypes.Structure):
    """A prefix tree, and the chain of new labels that each of its labels stands for."""

    _fields_ = (
        *((name, c_void_p) for name in ("nodes", "starts", "chains")),
        *((name, c_size_t) for name in ("node_count", "label_count")),
    )


class Stacks(ctypes.Structure):
    """Stacks, each given by its group and its innermost node."""

    _fields_ = (("groups", c_void_p), ("leaves", c_void_p), ("count", c_size_t))


_library = ctypes.CDLL(native_path("libcardprof_decoder.so"))


def _function(name: str, result: Any, *arguments: Any) -> Callable[..., Any]:
    """Returns the library's function of that name, with its types declared."""
    function = getattr(_library, f"cardprof_{name}")
    function.restype, function.argtypes = result, arguments
    return function  # type: ignore[no-any-return]


_PTR, _SIZE_OUT = c_void_p, POINTER(c_size_t)
new_decoder = _function("new_decoder", _PTR, POINTER(Questions), c_int, c_uint32)
free_decoder = _function("free_decoder", None, _PTR)
add_event = _function("add_event", c_int, _PTR, _PTR)
add_ids = _function("add_ids", c_int, _PTR, c_uint32, _PTR, c_size_t)
add_region = _function("add_region", c_uint32, _PTR, c_uint64, c_uint64, c_uint64, c_uint32, c_int)
set_evaluator = _function("set_evaluator", None, _PTR, c_uint32, c_uint64, c_uint64)
add_rule = _function("add_rule", c_uint32, _PTR, POINTER(Rule))
retire_region = _function("retire_region", None, _PTR, c_uint32)
forget_thread = _function("forget_thread", c_int, _PTR, c_uint32, c_uint32)
add_location = _function("add_location", c_uint32, _PTR, c_uint32, c_uint64)
add_locations = _function("add_locations", c_int, _PTR, _PTR, _PTR, c_size_t)
locations = _function("locations", _PTR, _PTR, _SIZE_OUT)
take_frames = _function("take_frames", _PTR, _PTR, _SIZE_OUT)
scan = _function("scan", c_size_t, _PTR, _PTR, c_size_t, _PTR, _PTR, _PTR, POINTER(Tally))
decode = _function("decode", c_int, _PTR, _PTR, c_size_t, c_size_t, _PTR, POINTER(Tally))
switches = _function("switches", c_size_t, _PTR, c_size_t, ctypes.c_uint16, c_uint64, _PTR, _PTR)
new_tree = _function("new_tree", _PTR)
free_tree = _function("free_tree", None, _PTR)
add_stacks = _function("add_stacks", c_int, _PTR, _PTR, c_size_t, _PTR, _PTR)
extend_stacks = _function("extend_stacks", c_int, _PTR, _PTR, c_size_t, _PTR, _PTR)
take_nodes = _function("take_nodes", _PTR, _PTR, _SIZE_OUT)
_TREE_AND_STACKS = POINTER(Labelled), POINTER(Stacks)
relabel = _function("relabel", _PTR, *_TREE_AND_STACKS, c_int, _PTR, _SIZE_OUT)
add_up = _function("add_up", None, _PTR, c_size_t, _PTR)
sums = _function("sums", _PTR, *_TREE_AND_STACKS, _PTR, _PTR, _SIZE_OUT)
free = _function("free", None, _PTR)


def view(address: int | None, count: int, kind: np.dtype[Any]) -> NDArray[Any]:
    """Returns an array over C's memory. It is valid only until C next allocates."""
    if not address:
        raise MemoryError
    memory = (ctypes.c_uint8 * (count * kind.itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), kind)


def viewed(read: Callable[..., int], handle: int | None, kind: np.dtype[Any]) -> NDArray[Any]:
    """Returns the `view` of an array whose address and length the C function `read` gives."""
    count = c_size_t()
    address = read(handle, count)
    return view(address, count.value, kind)

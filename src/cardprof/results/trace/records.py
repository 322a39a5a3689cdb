"""The records of a trace log. agent/shims/log/trace_log.h defines them."""

import enum
import struct
from collections.abc import Sequence

import numpy as np

from cardprof.results.trace.arrays import Array

EVENT = np.dtype(
    [
        ("kind", "u1"),
        ("type", "u1"),
        ("has_stack", "<u2"),
        ("name", "<u4"),
        ("time", "<i8"),
        ("value", "<i8"),
        ("detail", "<i4"),
        ("more", "<u4"),
    ]
)
COMMAND = np.dtype(
    [
        ("purpose", "u1"),
        ("dimensions", "u1"),
        ("status", "<i2"),
        *((name, "<u4") for name in ("name", "device_name", "device", "queue", "tid")),
        *((name, "<i8") for name in ("program", "enqueued", "seen")),
        *((name, "<i8") for name in ("queued", "submitted", "start", "end")),
        ("size", "<u8", 3),
        ("local_size", "<u4", 3),
        ("correlation", "<u4"),
    ]
)
SAMPLES = np.dtype(
    [
        ("read", "<i8"),
        *((name, "<u4") for name in ("binary", "function", "stall", "offset", "count", "device")),
    ]
)
# A sampled binary that found no room is given as this, its size, a colon and its CRC-32.
CHECKSUM_PREFIX = "crc32:"
TEXT_PART = struct.Struct("<4I")  # id, total, offset, size
STACK = struct.Struct("<IIqII")  # id, name, time, count, end
FRAME = np.dtype([("place", "<u8"), ("line", "<u4"), ("is_python", "<u4")])
MAX_NAME_BYTES, MAX_TEXT_BYTES = 4096, 64 << 20
HOST_SCOPE, DEVICE_SCOPE = 1, 2


class Kind(enum.IntEnum):
    CALL = 1
    BEGIN = 2
    END = 3
    INSTANT = 4
    METADATA = 5
    COUNTER = 6
    THREAD_NAME = 7
    PAUSE = 8
    RESUME = 9
    DETACH = 10
    PROGRAM = 11
    BUILD = 12
    DEVICE = 13
    SAMPLED = 14
    PROBLEM = 15
    COLLECTED = 16
    PYTHON_CODE = 17
    HANDOVER = 18
    CAPTURE = 19
    MEASURING = 20
    VALUE = 21
    UNMEASURED = 22


class HandoverType(enum.IntEnum):
    BEGIN = 0
    END = 1
    WORKER = 2


class CallType(enum.IntEnum):
    PLAIN = 0
    MAKES_COMMAND = 1
    MAY_MAKE_COMMAND = 2
    MAKES_COMMANDS = 3


class StackEnd(enum.IntEnum):
    WHOLE = 0
    NO_RULE = 1
    TOO_DEEP = 2
    TURNED_OFF = 3


class Fate(enum.IntEnum):
    TAKEN = 0
    DROPPED = 1
    WITHOUT_ADDRESS = 2
    OVERFLOWED = 3
    BEGAN = 4
    ENDED = 5


class SpanType(enum.IntEnum):
    TASK = 0
    OVERLAPPED = 1
    EVENT = 2
    MARKER = 3
    FRAME = 4
    REGION = 5
    METADATA = 6  # Only in the index: metadata that belongs to no task.


class CounterType(enum.IntEnum):
    DESTROYED = 0
    UNSIGNED = 1
    SIGNED = 2
    REAL = 3


class Part(enum.IntEnum):
    NEW = 0
    SOURCE = 1
    INCLUDE = 2
    BINARY = 3
    IL = 4
    OPTIONS = 5
    LOG = 6
    KERNELS = 7
    MULTIPLE = 8


class Purpose(enum.IntEnum):
    KERNEL = 1
    HOST_TO_DEVICE = 2
    DEVICE_TO_HOST = 3
    DEVICE_TO_DEVICE = 4
    SHARED_MEMORY = 5
    FILL = 6
    MAP = 7
    UNMAP = 8
    MIGRATE = 9
    SYNCHRONISE = 10
    # These are no commands, and go into other tables.
    MEASURED = 11
    ALLOCATE = 12
    RELEASE = 13


# A log may have any number of these, so they go into slices. All other kinds are *rare*.
NUMEROUS_KINDS = (Kind.CALL, Kind.BEGIN, Kind.END, Kind.INSTANT, Kind.METADATA, Kind.COUNTER)


def is_numerous(events: Array) -> Array:
    kinds = events["kind"]
    return np.asarray((kinds >= NUMEROUS_KINDS[0]) & (kinds <= NUMEROUS_KINDS[-1]))


def is_of_memory(commands: Array) -> Array:
    """Returns which records are allocations or releases."""
    purposes = commands["purpose"]
    return np.asarray((purposes == Purpose.ALLOCATE) | (purposes == Purpose.RELEASE))


def of_threads(
    parts: Sequence[tuple[int, Array]], layout: np.dtype[np.void]
) -> tuple[Array, Array]:
    """Joins the records that threads wrote. Returns them, and the thread of each."""
    tids = np.array([tid for tid, _ in parts], np.uint32)
    # As bytes, since numpy would otherwise copy field by field.
    joined = np.concatenate([np.empty(0, np.uint8), *(each.view(np.uint8) for _, each in parts)])
    return joined.view(layout), np.repeat(tids, [len(each) for _, each in parts])

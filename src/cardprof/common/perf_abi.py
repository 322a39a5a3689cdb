"""The parts of Linux's perf_event ABI that cardprof uses. See perf_event_open(2)."""

import ctypes
import enum

DELETED = b" (deleted)"  # Linux adds this to the path of a mapped file that is gone.


class EventType(enum.IntEnum):
    HARDWARE = 0
    SOFTWARE = 1
    TRACEPOINT = 2
    CACHE = 3
    RAW = 4


# Each name's position is its `config`.
HARDWARE_EVENTS = (
    "cycles", "instructions", "cache-references", "cache-misses", "branches", "branch-misses",
    "bus-cycles", "stalled-cycles-frontend", "stalled-cycles-backend", "ref-cycles",
)  # fmt: skip
SOFTWARE_EVENTS = (
    "cpu-clock", "task-clock", "page-faults", "context-switches", "cpu-migrations", "minor-faults",
    "major-faults", "alignment-faults", "emulation-faults", "dummy",
)  # fmt: skip


class Sample(enum.IntFlag):
    """The bits of `sample_type`, which say what fields a sample has."""

    IP = 1 << 0
    TID = 1 << 1
    TIME = 1 << 2
    ADDR = 1 << 3
    READ = 1 << 4
    CALLCHAIN = 1 << 5
    ID = 1 << 6
    CPU = 1 << 7
    PERIOD = 1 << 8
    STREAM_ID = 1 << 9
    REGS_USER = 1 << 12
    STACK_USER = 1 << 13
    IDENTIFIER = 1 << 16


class Flag(enum.IntFlag):
    """The one-bit fields of perf_event_attr."""

    DISABLED = 1 << 0
    INHERIT = 1 << 1
    PINNED = 1 << 2
    EXCLUDE_USER = 1 << 4
    EXCLUDE_KERNEL = 1 << 5
    EXCLUDE_HV = 1 << 6
    EXCLUDE_IDLE = 1 << 7
    MMAP = 1 << 8
    COMM = 1 << 9
    FREQ = 1 << 10
    ENABLE_ON_EXEC = 1 << 12
    TASK = 1 << 13
    WATERMARK = 1 << 14
    SAMPLE_ID_ALL = 1 << 18
    EXCLUDE_HOST = 1 << 19
    EXCLUDE_GUEST = 1 << 20
    EXCLUDE_CALLCHAIN_KERNEL = 1 << 21
    EXCLUDE_CALLCHAIN_USER = 1 << 22
    MMAP2 = 1 << 23
    COMM_EXEC = 1 << 24
    USE_CLOCKID = 1 << 25
    CONTEXT_SWITCH = 1 << 26
    BUILD_ID = 1 << 34


class RecordType(enum.IntEnum):
    MMAP = 1
    LOST = 2
    COMM = 3
    EXIT = 4
    THROTTLE = 5
    FORK = 7
    SAMPLE = 9
    MMAP2 = 10
    LOST_SAMPLES = 13


PRECISE_SHIFT = 15  # Where the two bits of `precise_ip` are among the flags.
FORMAT_TIMES = 1 << 0 | 1 << 1  # In `read_format`: the time enabled, and the time running.
FORMAT_LOST = 1 << 4


class Attributes(ctypes.Structure):
    """perf_event_attr, as far as Linux 4.1 defined it."""

    _fields_ = (
        ("type", ctypes.c_uint32),
        ("size", ctypes.c_uint32),
        ("config", ctypes.c_uint64),
        ("period_or_frequency", ctypes.c_uint64),
        ("sample_type", ctypes.c_uint64),
        ("read_format", ctypes.c_uint64),
        ("flags", ctypes.c_uint64),
        ("wakeup", ctypes.c_uint32),
        ("breakpoint_type", ctypes.c_uint32),
        ("config1", ctypes.c_uint64),
        ("config2", ctypes.c_uint64),
        ("branch_sample_type", ctypes.c_uint64),
        ("user_registers", ctypes.c_uint64),
        ("user_stack_bytes", ctypes.c_uint32),
        ("clock", ctypes.c_int32),
        ("interrupt_registers", ctypes.c_uint64),
        ("aux_watermark", ctypes.c_uint32),
        ("max_stack", ctypes.c_uint16),
        ("reserved", ctypes.c_uint16),
    )

    @property
    def is_cycles(self) -> bool:
        """Whether the event is the CPU's cycles. The upper half of `config` is a type of core."""
        return bool(self.type == EventType.HARDWARE and not self.config & 0xFFFFFFFF)

    @classmethod
    def parse(cls, data: bytes) -> "Attributes":
        """Reads a perf_event_attr of any version. Fields that an old one lacks are 0."""
        return cls.from_buffer_copy(data.ljust(ctypes.sizeof(cls), b"\0"))

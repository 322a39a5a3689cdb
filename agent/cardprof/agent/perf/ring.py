"""One CPU's perf ring buffer."""

import ctypes
import fcntl
import mmap
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from cardprof.agent.system_calls import perf_event_open, ring_library
from cardprof.common.perf_abi import SOFTWARE_EVENTS, Attributes, EventType, Flag

_HEAD_OFFSET, _TAIL_OFFSET = 1024, 1032
_SET_OUTPUT = 0x2405


def dummy_attributes(flags: int) -> Attributes:
    """Returns an event that counts nothing, and so needs the least privilege."""
    return Attributes(
        type=EventType.SOFTWARE,
        config=SOFTWARE_EVENTS.index("dummy"),
        flags=flags | Flag.EXCLUDE_KERNEL | Flag.EXCLUDE_HV | Flag.USE_CLOCKID,
        clock=time.CLOCK_MONOTONIC,
    )


class Ring:
    """A buffer of `size` bytes, whose descriptor is readable each time `wake_bytes` arrive."""

    def __init__(self, cpu: int, size: int, wake_bytes: int) -> None:
        self.cpu, self.size = cpu, size
        attributes = dummy_attributes(Flag.DISABLED | Flag.WATERMARK)
        attributes.wakeup = wake_bytes
        # The ring belongs to an event of the agent itself. One of the program's would hang up, and
        # make every poll return at once, when its thread ends.
        self.descriptor = perf_event_open(attributes, os.getpid(), cpu)
        try:
            self._memory = mmap.mmap(self.descriptor, mmap.PAGESIZE + size)
        except OSError:
            os.close(self.descriptor)
            raise
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._tail = 0

    def receive_from(self, event: int) -> None:
        """Makes the event with this descriptor write to the ring."""
        fcntl.ioctl(event, _SET_OUTPUT, self.descriptor)

    @contextmanager
    def take(self) -> Iterator[bytes | memoryview]:
        """Gives all the whole records that are waiting. Linux may overwrite them afterwards."""
        head = ring_library.cardprof_load_acquire(self.address + _HEAD_OFFSET)
        start, size = self._tail % self.size, head - self._tail
        with memoryview(self._memory)[mmap.PAGESIZE :] as data, data[start : start + size] as first:
            yield first if len(first) == size else b"".join((first, data[: size - len(first)]))
        self._tail = head
        ring_library.cardprof_store_release(self.address + _TAIL_OFFSET, head)

    def close(self) -> None:
        self._memory.close()
        os.close(self.descriptor)

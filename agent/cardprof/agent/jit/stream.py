"""What all streams of announcements have in common. The host parses their bytes."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar

from cardprof.agent.jit.node import NodeFiles
from cardprof.agent.processes.files import FileKeeper
from cardprof.agent.processes.process import Process
from cardprof.agent.tracing.mailbox import Mailbox
from cardprof.common import sample_clock
from cardprof.common.chunks import PART_BYTES
from cardprof.common.errors import DamagedFile
from cardprof.common.side_band import Mapped
from cardprof.proto.raw_pb2 import Announcement, Mapping

IDLE_INTERVAL_S = 0.2
# For streams without timestamps, whose polls alone tell when code appeared.
FAST_INTERVAL_S = 0.01
MAX_STREAM_BYTES = 4 << 30


@dataclass
class StreamContext:
    """What all the streams of a session share."""

    files: FileKeeper
    launched: bool
    mailbox: Callable[[], Mailbox | None]
    node_files: NodeFiles
    gdb_descriptors: dict[str, tuple[int, ...] | None] = field(default_factory=dict)


class Stream(ABC):
    """One process's announcements in one format. A failure becomes their `problem`."""

    way: ClassVar[Announcement.Way.ValueType]
    follows_fork: ClassVar[bool] = False  # True if it is found by pid, and not by its mapping.

    def __init__(self, process: Process, mapped: Mapped | None, context: StreamContext) -> None:
        self.number = 0
        self.interval_s = IDLE_INTERVAL_S
        self._process, self._context = process, context
        self._file = -1
        self._offset = self._clock_shift_ns = 0
        self._after_ns = mapped.mapping.time_ns if mapped else process.born_ns
        self._problem = ""
        self._failed = self._introduced = False
        try:
            self._open(mapped)
        except OSError as error:
            self._fail(error)

    @staticmethod
    @abstractmethod
    def wants(mapping: Mapping) -> bool:
        """Returns whether this mapping shows that the process may announce code this way."""

    @abstractmethod
    def _open(self, mapped: Mapped | None) -> None: ...

    def _read(self) -> Iterator[bytes]:
        """Yields the new bytes. By default, they are what was appended to the file."""
        while self._file >= 0 and (data := os.pread(self._file, PART_BYTES, self._offset)):
            self._offset += len(data)
            if self._offset > MAX_STREAM_BYTES:
                raise DamagedFile(f"it is larger than the limit of {MAX_STREAM_BYTES >> 30} GiB")
            yield data

    def _is_current(self) -> bool:
        """Returns whether all that the runtime has announced so far can be seen."""
        return True

    def outlives_exec(self) -> bool:
        """Returns whether it stays open when the process replaces its program."""
        return False

    def poll(self) -> Iterator[Announcement]:
        """Yields what has been announced since the last call."""
        began_ns = sample_clock.now_ns()
        try:
            if not self._failed:
                for data in self._read():
                    yield self._announcement(data)
        except (OSError, DamagedFile) as error:
            self._fail(error)
        # Even an empty stream tells the host that this way was open.
        if self._problem or (self._file >= 0 and not self._introduced):
            yield self._announcement(b"")
        if self._is_current():
            self._after_ns = began_ns

    def _announcement(self, data: bytes) -> Announcement:
        problem, self._problem, self._introduced = self._problem, "", True
        if data and self.way != Announcement.GDB:
            self._process.announces = True
        return Announcement(
            way=self.way,
            stream=self.number,
            pid=self._process.pid,
            data=data,
            after_ns=self._after_ns,
            seen_ns=sample_clock.now_ns(),
            problem=problem,
            clock_shift_ns=self._clock_shift_ns,
        )

    def _fail(self, error: OSError | DamagedFile) -> None:
        self._failed, self.interval_s = True, IDLE_INTERVAL_S
        self._problem = f"the agent could not read it: {getattr(error, 'strerror', None) or error}"

    def _take(self, descriptor: int) -> None:
        """Takes a file that was found by name, if the process can have written it."""
        if os.fstat(descriptor).st_uid != self._process.user.uid:
            os.close(descriptor)
            raise OSError(0, "it belongs to another user than the process")
        self._file = descriptor

    def close(self) -> None:
        if self._file >= 0:
            os.close(self._file)
            self._file = -1

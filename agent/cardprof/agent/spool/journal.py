"""Gathers a session's records into chunks."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from cardprof.agent.spool.spool import Spool
from cardprof.agent.system_calls import ring_library, wall_clock_error_ns
from cardprof.common import chunks, sample_clock
from cardprof.proto.raw_pb2 import Chunk, Clocks, FilePart, Label, Note, Record, Records


@cache
def _boot() -> str:
    """Returns this boot's random id, folded in half so that it tells a result's reader less."""
    digits = Path("/proc/sys/kernel/random/boot_id").read_text().replace("-", "")
    return f"{int(digits[:16], 16) ^ int(digits[16:], 16):016x}"


class Journal:
    """Takes records from any thread, and spools them when it is full or is flushed."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._lock = threading.RLock()
        self._pending = Records()
        self._pending_bytes = 0
        self._notes: set[str] = set()

    def add(self, record: Record) -> None:
        with self._lock:
            self._pending.records.append(record)
            self._pending_bytes += record.ByteSize()
            if self._pending_bytes >= chunks.PART_BYTES:
                self.flush()

    def note(self, text: str) -> None:
        """Adds a note for the user. The same text is added only once."""
        if text not in self._notes:
            self._notes.add(text)
            self.add(Record(note=Note(text=text)))

    def label(self, key: str, value: str, pid: int = 0, time_ns: int = 0) -> None:
        """Labels the program that `pid` ran at that time and its descendants, or else the card."""
        label = Label(key=key, value=os.fsencode(value), pid=pid, time_ns=time_ns)
        self.add(Record(label=label))

    def add_clocks(self) -> None:
        """Records what several clocks show now, so that the host can convert between them."""
        clocks = Clocks(
            monotonic_ns=sample_clock.now_ns(),
            counter=ring_library.cardprof_counter(),
            realtime_ns=time.time_ns(),
            realtime_error_ns=wall_clock_error_ns(),
        )
        with suppress(OSError, ValueError):
            clocks.boot = _boot()
        self.add(Record(clocks=clocks))

    def add_file(self, identity: str, parts: Iterable[bytes]) -> None:
        offset = 0
        for part in parts:
            self.add(Record(file_part=FilePart(identity=identity, offset=offset, data=part)))
            offset += len(part)

    def add_samples(self, chunk: Chunk) -> bool:
        """Spools a chunk of samples, and returns whether it fitted.

        The waiting records go first, so that the samples have names wherever the stream is cut.
        """
        self.flush()
        return self._spool.append(chunk)

    def flush(self, essential: bool = False) -> None:
        """Spools the waiting records. `essential` ones are kept even if the spool is full."""
        with self._lock:
            if self._pending.records:
                chunk = chunks.pack(Chunk.RECORDS, self._pending.SerializeToString())
                self._pending, self._pending_bytes = Records(), 0
                self._spool.append(chunk, essential)

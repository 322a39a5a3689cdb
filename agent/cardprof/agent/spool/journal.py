"""Gathers a session's records into chunks."""

import threading
import time
from collections.abc import Iterable

from cardprof.agent.spool.spool import Spool
from cardprof.agent.system_calls import ordered
from cardprof.common import chunks, sample_clock
from cardprof.proto.raw_pb2 import Chunk, Clocks, FilePart, Note, Record, Records


class Journal:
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
        """Says it once, however often it is called."""
        if text not in self._notes:
            self._notes.add(text)
            self.add(Record(note=Note(text=text)))

    def add_clocks(self) -> None:
        clocks = Clocks(
            monotonic_ns=sample_clock.now_ns(),
            counter=ordered.cardprof_counter(),
            realtime_ns=time.time_ns(),
        )
        self.add(Record(clocks=clocks))

    def add_file(self, identity: str, parts: Iterable[bytes]) -> None:
        offset = 0
        for part in parts:
            self.add(Record(file_part=FilePart(identity=identity, offset=offset, data=part)))
            offset += len(part)

    def add_samples(self, chunk: Chunk) -> bool:
        """After the records that name them, wherever the stream is cut. Returns if they fitted."""
        self.flush()
        return self._spool.append(chunk)

    def flush(self, essential: bool = False) -> None:
        with self._lock:
            if self._pending.records:
                chunk = chunks.pack(Chunk.RECORDS, self._pending.SerializeToString())
                self._pending, self._pending_bytes = Records(), 0
                self._spool.append(chunk, essential)

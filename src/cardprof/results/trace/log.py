"""One shim's log, gathered as it arrives. Its arrays wait on disk until the recording ends."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardprof.common.elf_identity import HASH_PREFIX
from cardprof.common.text import text
from cardprof.proto.raw_pb2 import Trace
from cardprof.results.trace import records
from cardprof.results.trace.records import TEXT_PART
from cardprof.symbols.search.store import ResultFiles

Array = NDArray[Any]
LOST_NAME, NO_NAME = "[name lost]", "[unnamed]"
_LAYOUTS = {
    Trace.EVENTS: records.EVENT,
    Trace.COMMANDS: records.COMMAND,
    Trace.SAMPLES: records.SAMPLES,
    Trace.STACKS: np.dtype("<u8"),  # Its records differ in length.
}
_MAX_UNFINISHED_BYTES = 4 * records.MAX_TEXT_BYTES
_MAX_QUOTED_BYTES = 65536


class Log:
    def __init__(self, prefix: Path, files: ResultFiles) -> None:
        self.totals = Trace()
        self.seen_ns = 0
        self.tids: dict[int, int] = {}  # The card's numbers, where the process's own differ.
        self.tally: Counter[str] = Counter()  # What went wrong, by kind.
        self._prefix, self._files = prefix, files
        self._runs: dict[int, list[tuple[int, int]]] = {lane: [] for lane in _LAYOUTS}
        self._texts: dict[int, bytes | str] = {}  # A long one is a file, given by its identity.
        self._unfinished: dict[int, bytearray] = {}
        self._unfinished_bytes = 0

    def add(self, part: Trace) -> None:
        self.seen_ns = max(self.seen_ns, part.seen_ns % (1 << 62))
        if not (data := part.data):
            self.totals.CopyFrom(part)
            self.tids.update(part.tids)
        elif part.lane == Trace.TEXTS:
            self._add_texts(data)
        elif part.lane in _LAYOUTS:
            count, rest = divmod(len(data), _LAYOUTS[part.lane].itemsize)
            self.tally["damaged"] += rest > 0
            self._runs[part.lane].append((part.tid, count))
            with open(f"{self._prefix}.{part.lane}", "ab") as file:
                file.write(data[: len(data) - rest])

    def take(self, lane: Trace.Lane.ValueType) -> tuple[Array, Array]:
        """Returns the lane's records, and the thread that wrote each."""
        if not (runs := self._runs[lane]):
            return np.empty(0, _LAYOUTS[lane]), np.empty(0, np.uint32)
        path = Path(f"{self._prefix}.{lane}")
        array = np.fromfile(path, _LAYOUTS[lane])
        path.unlink()
        tids, counts = zip(*runs, strict=True)
        return array, np.repeat(np.array(tids, np.uint32), counts)

    def _add_texts(self, data: bytes) -> None:
        at = 0
        while at + TEXT_PART.size <= len(data):
            number, total, offset, size = TEXT_PART.unpack_from(data, at)
            piece = data[at + TEXT_PART.size : at + TEXT_PART.size + size]
            if (
                not number
                or len(piece) < size
                or not offset + size <= total <= records.MAX_TEXT_BYTES
            ):
                break
            at += TEXT_PART.size + size
            whole = self._unfinished.pop(number, bytearray())
            self._unfinished_bytes -= len(whole)
            if offset != len(whole) or self._unfinished_bytes > _MAX_UNFINISHED_BYTES:
                self.tally["damaged"] += 1
                continue
            whole += piece
            if len(whole) < total:
                self._unfinished[number] = whole
                self._unfinished_bytes += len(whole)
            else:
                is_long = total > records.MAX_NAME_BYTES
                self._texts[number] = self._keep(bytes(whole)) if is_long else bytes(whole)
        self.tally["damaged"] += at < len(data)

    def content(self, number: int) -> bytes | None:
        """Returns a text, or only the start of a long one. None if it was lost."""
        if isinstance(content := self._texts.get(number), str):
            with self._files.path(content).open("rb") as file:
                return file.read(_MAX_QUOTED_BYTES)
        return content

    def text(self, number: int, default: str = "") -> str:
        content = self.content(number)
        return text(content) if content is not None else LOST_NAME if number else default

    def file(self, number: int) -> str:
        """Keeps the text in the result. Returns its identity, which is empty if it was lost."""
        content = self._texts.get(number, "")
        return content if isinstance(content, str) else self._keep(content)

    def _keep(self, content: bytes) -> str:
        identity = HASH_PREFIX + hashlib.sha256(content).hexdigest()
        if not self._files.path(identity).exists():
            self._files.write(identity, 0, content)
        return identity

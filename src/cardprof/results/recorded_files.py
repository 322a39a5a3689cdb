"""The files that were recorded into a result, as its index offers them."""

import itertools
import os
from pathlib import Path

from cardprof.common.perf_abi import DELETED
from cardprof.results.raw import records_with
from cardprof.symbols.search.store import KALLSYMS, ResultFiles


class RecordedFiles(ResultFiles):
    """A result's own files, with access to its raw data.

    kallsyms is read from there, since unpacked it would be most of a small result.
    """

    def __init__(self, folder: Path, raw: Path) -> None:
        super().__init__(folder)
        self._raw = raw
        # It has a byte for each part, so that reading can stop before the samples.
        self._part_counter = folder / "kallsyms-parts"

    def write(self, identity: str, offset: int, data: bytes) -> None:
        if identity != KALLSYMS:
            super().write(identity, offset, data)
            return
        self.folder.mkdir(exist_ok=True)
        with self._part_counter.open("ab") as file:
            file.write(b".")

    def mapped_dumps(self) -> set[bytes]:
        paths = (record.mapping.path for record in records_with(self._raw, b".dump"))
        return {os.path.basename(path.removesuffix(DELETED)) for path in paths}

    def kallsyms(self) -> bytes:
        count = self._part_counter.stat().st_size if self._part_counter.exists() else 0
        parts = (record.file_part for record in records_with(self._raw, KALLSYMS.encode()))
        pieces: list[bytes] = []
        size = 0
        for part in itertools.islice((p for p in parts if p.identity == KALLSYMS), count):
            if not part.offset:  # It is sent again when a module is loaded.
                pieces, size = [], 0
            if part.offset == size:
                pieces.append(part.data)
                size += len(pieces[-1])
        return b"".join(pieces)

"""Files that readers see whole or not at all. Unless a mode is given, they are private."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from cardprof.common.private import FILE_MODE, make_private_folder, open_private


@contextmanager
def replacing(path: Path, mode: int = FILE_MODE) -> Iterator[BinaryIO]:
    """Yields a file to write, which takes the place of `path` only if the block succeeds."""
    make_private_folder(path.parent)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        with open_private(draft, "wb", mode) as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, data: bytes, mode: int = FILE_MODE, durable: bool = False) -> None:
    with replacing(path, mode) as file:
        file.write(data)
        if durable:
            file.flush()
            os.fsync(file.fileno())

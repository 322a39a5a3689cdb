"""Files that start with the CRC-32 of their other bytes, so that a reader notices damage."""

import zlib
from pathlib import Path

from cardprof.common.atomic import write_atomically

_CHECKSUM_BYTES = 4


def read(path: Path) -> memoryview:
    """Returns what `write` was given, or raises ValueError if the file is damaged."""
    content = memoryview(path.read_bytes())
    body = content[_CHECKSUM_BYTES:]
    if content[:_CHECKSUM_BYTES] != _checksum(body):
        raise ValueError("its checksum is wrong")
    return body


def write(path: Path, body: bytes, durable: bool = False) -> None:
    write_atomically(path, _checksum(body) + body, durable=durable)


def _checksum(body: bytes | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES, "little")

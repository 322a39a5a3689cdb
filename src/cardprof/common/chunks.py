"""Packs and frames chunks, in the same way for the spool, the wire and a result.

A frame is a magic number, the length and CRC-32 of a serialised `Chunk`, and that chunk.
"""

import io
import struct
import threading
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import zstandard
from google.protobuf.message import DecodeError

from cardprof.common.errors import CardprofError, DamagedFile
from cardprof.proto.raw_pb2 import Chunk

ENCODING_VERSION = 1
SPARSE_VERSION = 2  # Of chunks with sparse stacks, which a reader of the first would misread.
MAX_PAYLOAD_BYTES = 32 << 20
MAX_FRAME_BYTES = MAX_PAYLOAD_BYTES + (1 << 20)
# Files and announcements travel in parts of this size, so that neither end holds them whole.
PART_BYTES = 256 << 10
ACKNOWLEDGE_S = 1.5  # How often the host syncs what it has received, and says so.

_MAGIC = b"CPf1"
_HEAD = struct.Struct("<4sII")


class _Codec(threading.local):
    """One thread's zstd contexts, which are costly to make and unsafe to share."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(level=1)
        self.decompressor = zstandard.ZstdDecompressor()


_codec = _Codec()


def pack(source: Chunk.Source.ValueType, payload: bytes | memoryview, ring: int = 0) -> Chunk:
    """Returns a chunk with the payload compressed. The caller gives it its number."""
    return Chunk(
        source=source,
        ring=ring,
        version=ENCODING_VERSION,
        size=len(payload),
        zstd_payload=_codec.compressor.compress(payload),
    )


def unpack(chunk: Chunk) -> bytes:
    """Returns a chunk's payload. Its size is checked before any memory is taken for it."""
    if chunk.version > SPARSE_VERSION or chunk.source not in Chunk.Source.values():
        raise CardprofError("this data was recorded by a newer cardprof; upgrade to read it")
    try:
        declared = zstandard.frame_content_size(chunk.zstd_payload)
        if declared != chunk.size or declared > MAX_PAYLOAD_BYTES:
            raise DamagedFile(f"chunk {chunk.number} has a false or excessive size")
        return _codec.decompressor.decompress(chunk.zstd_payload)
    except zstandard.ZstdError as error:
        raise DamagedFile(f"chunk {chunk.number} does not decompress") from error


def frame(chunk: Chunk) -> bytes:
    """Returns the bytes that stand for a chunk in a file or on the wire."""
    body = chunk.SerializeToString()
    return _HEAD.pack(_MAGIC, len(body), zlib.crc32(body)) + body


def read_frames(file: BinaryIO) -> Iterator[tuple[Chunk, bytes]]:
    """Yields each chunk with its frame. Raises DamagedFile at the first that is not whole."""
    while head := file.read(_HEAD.size):
        if len(head) < _HEAD.size:
            raise DamagedFile("the last chunk is incomplete")
        magic, size, checksum = _HEAD.unpack(head)
        if magic != _MAGIC or size > MAX_FRAME_BYTES:
            raise DamagedFile("a chunk's header is damaged")
        body = file.read(size)
        if len(body) < size:
            raise DamagedFile("the last chunk is incomplete")
        if zlib.crc32(body) != checksum:
            raise DamagedFile("a chunk fails its checksum")
        try:
            chunk = Chunk.FromString(body)
        except DecodeError as error:
            raise DamagedFile("a chunk does not parse") from error
        yield chunk, head + body


def consecutive(frames: bytes, first_number: int) -> list[Chunk]:
    """Returns the chunks in some frames.

    Raises DamagedFile unless they are whole, and numbered from `first_number` without a gap.
    """
    parsed = [chunk for chunk, _ in read_frames(io.BytesIO(frames))]
    for expected, chunk in enumerate(parsed, first_number):
        if chunk.number != expected:
            raise DamagedFile(f"chunk {chunk.number} came in place of {expected}")
    return parsed

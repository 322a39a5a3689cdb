"""fuzz_result LIBRARY SEEDS RESULT...: decodes results whose card has sent damaged samples.

The checksums are right, so the damage reaches the code for sparse stacks, Python frames and waits.
It runs in a process of its own, since LIBRARY is the decoder built with sanitizers.
"""

import shutil
import sys
from pathlib import Path

import cardprof.common.native

cardprof.common.native.native_path = lambda _: sys.argv[1]

from cardprof.analysis.profile.hotspots import hotspots  # noqa: E402
from cardprof.analysis.select.selection import Selection  # noqa: E402
from cardprof.common import chunks  # noqa: E402
from cardprof.common.errors import CardprofError  # noqa: E402
from cardprof.proto.raw_pb2 import Chunk  # noqa: E402
from cardprof.results.result import Result  # noqa: E402
from support.damage import damaged  # noqa: E402


def with_damage(frame, chunk, seed):
    if not seed or chunk.source == Chunk.RECORDS or not chunk.size:
        return frame
    packed, copy = chunks.pack(chunk.source, damaged(chunks.unpack(chunk), seed)), Chunk()
    copy.CopyFrom(chunk)
    copy.size, copy.zstd_payload = packed.size, packed.zstd_payload
    return chunks.frame(copy)


for result in map(Path, sys.argv[3:]):
    with (raw := result / "raw/0.chunks").open("rb") as file:
        sound = list(chunks.read_frames(file))
    for seed in range(int(sys.argv[2])):
        frames = (with_damage(f, chunk, seed * (chunk.number + 1)) for chunk, f in sound)
        raw.write_bytes(b"".join(frames))
        shutil.rmtree(result / "index", ignore_errors=True)
        try:
            opened = Result(result, result.parent / "cache")
            table = hotspots(opened, Selection(), ["thread", "function"])
            print(seed, sum(row["samples"] for row in table.rows))
            hotspots(opened, Selection(event="wall-time"), ["function"])
        except CardprofError:
            print(seed, -1)

"""Makes a GPU's recording small enough to keep, and free of the machine that made it.

The GPU's data stays as it was recorded, apart from cubins that are not the tests' own. Those are
given by their checksums, as the shim gives a cubin that finds no room.
"""

import json
import re
import struct
from collections import defaultdict
from pathlib import Path

from cardprof.common import chunks
from cardprof.proto.raw_pb2 import Chunk, Record, Records, Trace
from cardprof.results.raw import records_of
from cardprof.vendors.nvidia import cubins

_KEPT = ("header", "clocks", "task", "note", "losses", "end", "trace", "gpu_readings")
_OWN_KERNELS = (b"conflict_free", b"in_graph", b"from_ptx", b"from_nvrtc", b".text.squash")
_PART = struct.Struct("<4I")


def records(result):
    with open(Path(result, "raw/0.chunks"), "rb") as file:
        found = [chunk for chunk, _ in chunks.read_frames(file) if chunk.source == Chunk.RECORDS]
    return [record for chunk in found for record in records_of(chunk).records]


def write(result, kept):
    chunk = chunks.pack(Chunk.RECORDS, Records(records=kept).SerializeToString())
    Path(result, "raw").mkdir(parents=True, exist_ok=True)
    Path(result, "raw/0.chunks").write_bytes(chunks.frame(chunk))


def with_texts(kept, change):
    """Puts each text of each log through `change`."""
    texts, others = defaultdict(bytearray), []
    for record in kept:
        data, at = record.trace.data, 0
        if record.trace.lane != Trace.TEXTS:
            others.append(record)
        while record.trace.lane == Trace.TEXTS and at < len(data):
            number, _, _, size = _PART.unpack_from(data, at)
            texts[record.trace.stream, number] += data[at + _PART.size : at + _PART.size + size]
            at += _PART.size + size
    for (stream, number), text in texts.items():
        text = change(bytes(text))
        data = _PART.pack(number, len(text), 0, len(text)) + text
        others.insert(-1, Record(trace=Trace(stream=stream, lane=Trace.TEXTS, data=data)))
    return others


def left_out(text):
    return cubins.checksum(text).encode() if text.startswith(b"\x7fELF") else text


def shrink(source, target, keeps_mappings=False):
    """The frames of launches' stacks can be named only with the mappings."""
    kinds = (*_KEPT, "mapping") if keeps_mappings else _KEPT
    kept = [record for record in records(source) if record.WhichOneof("kind") in kinds]
    header = next(record.header for record in kept if record.HasField("header"))
    header.hostname, header.linux_release = b"gpu-server", b"6"
    del header.variables[:]
    uuids = {}
    for number, device in enumerate(header.gpu.devices):
        uuids[device.uuid.encode()] = f"{number:032x}"
        device.uuid = f"{number:032x}"

    def change(text):
        if re.fullmatch(b"[0-9a-f]{32}", text):
            return uuids.setdefault(text, f"{len(uuids):032x}").encode()
        return text if any(name in text for name in _OWN_KERNELS) else left_out(text)

    write(target, with_texts(kept, change))
    manifest = json.loads(Path(source, "result.json").read_text())
    Path(target, "result.json").write_text(json.dumps(manifest, indent=1) + "\n")

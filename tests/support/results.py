"""Results that several tests of the exports start from."""

import itertools
import json
import re
import shutil

from cardprof.common import chunks
from cardprof.proto.raw_pb2 import Chunk, Records
from support import gpu_captures, needs
from support.binaries import tool
from support.product import Recording

AWKWARD_NAMES = {"script": "<script>", "formula": "=cmd()", "separator": "a;b"}
AWKWARD_CARD = "../a b=c"


def _built(program, names, optimise="-O1"):
    flags = (optimise, "-g", "-fno-omit-frame-pointer", "-D_GNU_SOURCE", "-pthread")
    tool("cc", *flags, needs.PROGRAMS / "awkward.c", "-o", program)
    for old, new in names.items():
        tool("objcopy", "--redefine-sym", f"{old}={new}", program)
    return program


def awkward(cardprof):
    """A recording of awkward.c, with a second event."""
    program = _built(cardprof.folder / "awkward", AWKWARD_NAMES)
    return cardprof.record("-e", "cpu-clock,page-faults", "-F", 4999, "--", program)


def namesakes(cardprof):
    """Two programs, each with two functions called twin, of which one calls the other."""
    names = dict.fromkeys(("separator", "formula"), "twin")
    programs = [_built(cardprof.folder / f"twins{n}", names, f"-O{n}") for n in "0g"]
    return cardprof.record("--", "sh", "-c", '"$0"; "$1"', *programs)


def on_two_cards(result):
    """Another session, in which a second card recorded just the same."""
    twice = shutil.copytree(result.path, result.cardprof.new_path())
    for path in list(twice.glob("raw/0.*")):
        shutil.copy(path, path.with_stem("1"))
    manifest = json.loads((twice / "result.json").read_text())
    manifest["cards"].append({"name": AWKWARD_CARD})
    manifest["session"] += "-twice"
    (twice / "result.json").write_text(json.dumps(manifest))
    return Recording(result.cardprof, twice)


def rewritten(path, change):
    """Has `change` alter each record of a result's first card."""
    raw = path / "raw/0.chunks"
    with raw.open("rb") as file:
        old = [chunk for chunk, _ in chunks.read_frames(file)]
    for chunk in (each for each in old if each.source == Chunk.RECORDS):
        records = Records.FromString(chunks.unpack(chunk))
        for record in records.records:
            change(record)
        packed = chunks.pack(Chunk.RECORDS, records.SerializeToString())
        chunk.size, chunk.zstd_payload = packed.size, packed.zstd_payload
    raw.write_bytes(b"".join(map(chunks.frame, old)))
    shutil.rmtree(path / "index")


def altered(path, lost=0, dropped=0, longer_ns=0, silent_card="", **ending):
    """A copy of a GPU's capture, with lost samples, dropped trace records or another `End`."""
    shutil.copytree(needs.ROOT / "tests/data/gpu/pair", path)
    records = gpu_captures.records(path)
    (end,) = [record.end for record in records if record.HasField("end")]
    end.time_ns += longer_ns
    for field, value in ending.items():
        setattr(end, field, value)
    [record.trace for record in records if record.trace.pid][-1].dropped = dropped
    gpu_captures.write(path, records)
    manifest = json.loads((path / "result.json").read_text())
    if lost:
        manifest["cards"][0]["lost"] = [0, lost]  # The CPU's event is the first.
    if silent_card:
        manifest["cards"].append({"name": "silent", "problem": silent_card})
        (path / "raw/1.chunks").touch()
    (path / "result.json").write_text(json.dumps(manifest))
    return path


def captured(cardprof, name):
    """A copy of a GPU's capture."""
    source = needs.ROOT / "tests/data/gpu" / name
    return Recording(cardprof, shutil.copytree(source, cardprof.new_path()))


def of_ranks(cardprof, program):
    """Three ranks of ranks.c, one after another, with the variables that torchrun gives."""
    path = cardprof.new_path()
    for rank in "012":
        place = {"RANK": rank, "LOCAL_RANK": "0", "WORLD_SIZE": "3", "TORCHELASTIC_RUN_ID": "a"}
        cardprof.run("record", "-o", path, "--", program, "work", env=place)
    return Recording(cardprof, path)


def on_several_gpus(cardprof):
    """The capture `workers`, as if each of its processes had used a GPU of its own."""
    result, numbers = captured(cardprof, "workers"), itertools.count()

    def change(text):
        return b"%032x" % next(numbers) if re.fullmatch(b"[0-9a-f]{32}", text) else text

    records = gpu_captures.with_texts(gpu_captures.records(result.path), change)
    gpu_captures.write(result.path, records)
    return result


def lossy(path):
    """A result that lost samples and trace records, and was cut short."""
    return altered(path, lost=5000, dropped=77, cut_short="the link broke")


def export(result, form, *arguments, to=None):
    """Returns the output's path."""
    target = to or result.cardprof.new_path()
    result.invoke("export", "--format", form, "-o", target, *arguments)
    return target

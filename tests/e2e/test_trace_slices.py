"""A trace gives the same tables wherever its slices are cut, and whether it is live or stored."""

import json
import shutil
from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

from cardprof.common import chunks
from cardprof.host.search_settings import SearchSettings
from cardprof.proto.raw_pb2 import Chunk, Record, Records, Trace
from cardprof.results.index.indexer import Indexer
from cardprof.results.raw import chunks_between, records_of
from cardprof.results.result import new_search
from cardprof.results.trace import busy, slices
from cardprof.results.trace.records import DEVICE_SCOPE, EVENT, HOST_SCOPE, Kind
from support import invariants, needs, results
from support.product import Recording

CAPTURES = sorted(path.parent.name for path in needs.ROOT.glob("tests/data/gpu/*/result.json"))
TABLES = (
    ("kernels",),
    ("kernels", "--group-by", "thread,function"),
    ("kernels", "--api"),
    ("kernels", "--transfers"),
    ("kernels", "--tasks"),
    ("kernels", "--memory"),
    ("timeline", "--track", "counters"),
    ("timeline", "--track", "tasks"),
)
# Its arguments are the rounds of the last launch, and the size of all three.
THREE_LAUNCHES = """
#include "opencl_host.h"
int main(int argc, char **argv) {
    open_device();
    cl_command_queue queue = new_queue(0);
    const char *source = "kernel void spin(int n) { for (volatile int i = 0; i < n; i++); }";
    cl_kernel kernel = clCreateKernel(built(source, NULL), "spin", NULL);
    size_t size = atoi(argv[2]);
    for (volatile int i = 0; i < 3; i++) {
        clSetKernelArg(kernel, 0, 4, &(int){i == 2 ? atoi(argv[1]) : 100});
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &size, NULL, 0, NULL, NULL));
        CHECK(clFinish(queue));
    }
}
"""


def in_small_parts(result, records_a_part=5):
    """Rewrites a result as if the agent had read its logs very often."""
    raw, new = result.path / "raw/0.chunks", []
    for chunk, _ in chunks_between(raw, 0, raw.stat().st_size):
        if chunk.source == Chunk.RECORDS:
            parts = [p for each in records_of(chunk).records for p in _split(each, records_a_part)]
            packed = chunks.pack(Chunk.RECORDS, Records(records=parts).SerializeToString())
            chunk.size, chunk.zstd_payload = packed.size, packed.zstd_payload
        new.append(chunks.frame(chunk))
    raw.write_bytes(b"".join(new))
    shutil.rmtree(result.path / "index", ignore_errors=True)
    return result


def _split(record, count):
    if not (data := record.trace.data) or record.trace.lane not in slices.LANES:
        yield record
        return
    size = count * slices.LANES[record.trace.lane].itemsize
    for at in range(0, len(data), size):
        yield (part := Record(trace=record.trace))
        part.trace.data = data[at : at + size]


@contextmanager
def about(count, result):
    """Has the result's trace cut into about so many slices."""
    raw = result.path / "raw/0.chunks"
    found = (c for c, _ in chunks_between(raw, 0, raw.stat().st_size) if c.source == Chunk.RECORDS)
    parts = (record.trace for chunk in found for record in records_of(chunk).records)
    size = sum(len(part.data) for part in parts if part.lane in slices.LANES)
    with patch.object(slices, "SLICE_BYTES", size // count):
        yield


def copy_of(result):
    ignore = shutil.ignore_patterns("index")
    path = shutil.copytree(result.path, result.cardprof.new_path(), ignore=ignore)
    return Recording(result.cardprof, path)


def append(result, records):
    with (result.path / "raw/0.chunks").open("ab") as file:
        file.write(
            chunks.frame(chunks.pack(Chunk.RECORDS, Records(records=records).SerializeToString()))
        )


def index_live(result):
    """Builds the index as a running session does. Returns whether it had to start over."""
    raw, folder = result.path / "raw/0.chunks", result.path / "index/0"
    indexer = Indexer(folder, new_search(SearchSettings(), folder, result.cardprof.home))
    for chunk, _ in chunks_between(raw, 0, raw.stat().st_size):
        indexer.add(chunk)
    with patch.object(Indexer, "rebuild", wraps=Indexer.rebuild) as rebuild:
        indexer.finish(raw).close()
    return rebuild.called


def comparable(result):
    found = {"losses": result.rows("info")[0]["trace_losses"]}
    for words in TABLES:
        rows = result.rows(*words)
        for row in rows:
            row.pop("deviation_ns", None)  # It is a sum of floats.
        found[words] = Counter(
            repr(sorted((k, round(v, 6) if isinstance(v, float) else v) for k, v in row.items()))
            for row in rows
        )
    if result.rows("kernels"):
        rows = result.rows("report", "--event", "device-time")
        found["stacks"] = Counter((r["function"], r["period"], r["total_period"]) for r in rows)
    return found


def assert_busy_time_is_exact(result):
    """The exclusive times, found piece by piece, add up to what the whole table gives."""
    folder = result.path / "index/0/trace"
    kinds = {"device": "<u4", "start": "<i8", "end": "<i8", "exclusive": "<i8"}
    table = {name: np.fromfile(folder / f"commands.{name}", kind) for name, kind in kinds.items()}
    whole = busy.exclusive(table)
    is_tied = np.isin(
        table["start"], np.sort(table["start"])[1:][np.diff(np.sort(table["start"])) == 0]
    )
    assert (whole == table["exclusive"])[~is_tied].all()
    rows = result.rows("kernels", "--devices")
    assert sum(row["span_ns"] - row["idle_ns"] for row in rows) == whole.sum()


@pytest.mark.parametrize("name", CAPTURES)
def test_a_gpus_capture_in_slices(cardprof, name):
    whole = in_small_parts(results.captured(cardprof, name))
    with about(12, whole):
        index_live(sliced := copy_of(whole))
    assert comparable(sliced) == comparable(whole)
    assert_busy_time_is_exact(sliced)
    if name != "opencl":  # Only an OpenCL device's clock must be estimated.
        assert sliced.rows("kernels", "--devices") == whole.rows("kernels", "--devices")


@pytest.fixture
def crowd(cardprof, compile_c):
    """Processes with threads, builds, transfers and allocations, which share a device."""
    needs.opencl()
    launches = compile_c("opencl_launches.c", "-lOpenCL", "-pthread")
    work, variants = (compile_c(f"opencl_{name}.c", "-lOpenCL") for name in ("work", "variants"))
    script = f"{launches} threads 300 & {work} & {variants}; wait"
    return in_small_parts(cardprof.record("--", "sh", "-c", script))


@pytest.mark.runtimes
def test_opencl_processes_in_slices(crowd):
    live, stored = copy_of(crowd), copy_of(crowd)
    with about(60, crowd):
        assert not index_live(live)
        assert stored.rows("kernels", "--instances") == live.rows("kernels", "--instances")
    first_rows = np.fromfile(live.path / "index/0/trace/call_sums.first_row", "<i8")
    assert len(np.unique(first_rows)) > 80
    assert comparable(live) == comparable(crowd)
    assert_busy_time_is_exact(live)
    invariants.check(live.path)


@pytest.mark.runtimes
def test_a_slow_launch_is_found_among_those_of_other_processes(cardprof, compile_c):
    needs.opencl()
    program = compile_c(THREE_LAUNCHES, "-lOpenCL", f"-I{needs.PROGRAMS}")
    script = f"for rounds in 100 100 100 30000000; do {program} $rounds 8; done"
    launches = cardprof.record("--", "sh", "-c", script).rows("kernels", "--instances")
    assert len(launches) == 12 and launches[-1]["outlier"]


@pytest.mark.runtimes
def test_equally_frequent_work_sizes_are_listed_smallest_first(cardprof, compile_c):
    needs.opencl()
    program = compile_c(THREE_LAUNCHES, "-lOpenCL", f"-I{needs.PROGRAMS}")
    script = f"for size in 64 16 32; do {program} 100 $size; done"
    whole = in_small_parts(cardprof.record("--", "sh", "-c", script), records_a_part=1)
    with about(20, whole):
        index_live(sliced := copy_of(whole))
    for result in whole, sliced:
        assert result.rows("kernels")[0]["work_sizes"] == "16/auto, 32/auto, 64/auto"


@pytest.mark.runtimes
@pytest.mark.parametrize("lane", [Trace.TEXTS, Trace.STACKS, Trace.EVENTS])
def test_what_arrives_after_its_slice_is_not_lost(crowd, lane):
    """The names, the stacks or the builds come with the session's last records."""
    late, held = copy_of(crowd), []

    def hold_back(record):
        part = record.trace
        if part.data and part.lane == lane:
            held.append(Record(trace=part))
            part.data = b""
            if lane == Trace.EVENTS:
                events = np.frombuffer(held[-1].trace.data, EVENT)
                is_late = np.isin(events["kind"], (Kind.PROGRAM, Kind.BUILD))
                part.data, held[-1].trace.data = (
                    events[~is_late].tobytes(),
                    events[is_late].tobytes(),
                )
            if not part.data:
                record.Clear()

    (late.path / "index").mkdir()
    results.rewritten(late.path, hold_back)
    append(late, [record for record in held if record.trace.data])
    with about(40, crowd):
        assert index_live(late)
    assert late.by("function", "--event", "device-time") == crowd.by(
        "function", "--event", "device-time"
    )
    assert late.rows("kernels", "--api") == crowd.rows("kernels", "--api")


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["annotations", "counter", "types", "pauses", "misuse"])
def test_annotations_in_slices(cardprof, with_itt, name):
    recorded = cardprof.record("--", with_itt("itt_client.c"), name)
    whole = in_small_parts(recorded, records_a_part=1)
    with about(200, whole):
        assert not index_live(sliced := copy_of(whole))
    assert comparable(sliced) == comparable(whole)
    assert sliced.rows("timeline", "--track", "frames") == whole.rows(
        "timeline", "--track", "frames"
    )


@pytest.mark.runtimes
def test_a_pause_that_arrives_late_leaves_out_its_launches(crowd):
    starts = sorted(row["enqueued_ns"] for row in crowd.rows("kernels", "--instances"))
    start_ns = json.loads((crowd.path / "index/0/summary.json").read_text())["start_ns"]
    events = np.zeros(2, EVENT)
    events["kind"], events["type"] = (Kind.PAUSE, Kind.RESUME), HOST_SCOPE | DEVICE_SCOPE
    events["time"] = start_ns + starts[100], start_ns + starts[200]
    part = Trace(stream=0, lane=Trace.EVENTS, data=events.tobytes(), seen_ns=events["time"][1])
    append(paused := copy_of(crowd), [Record(trace=part)])
    with about(40, crowd):
        assert index_live(paused)
    assert len(paused.rows("kernels", "--instances")) == len(starts) - 100

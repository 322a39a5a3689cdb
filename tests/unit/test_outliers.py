"""A launch is an outlier only among launches like it, in whichever process or slice those lie."""

import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from cardprof.proto.raw_pb2 import Header, Trace
from cardprof.results.decode.call_tree import CallTree
from cardprof.results.index.seal import Checksums
from cardprof.results.index.summary import Summary
from cardprof.results.pauses import Pauses
from cardprof.results.process_history import ProcessHistory
from cardprof.results.python.codes import PythonCodes
from cardprof.results.trace import slices
from cardprof.results.trace.histogram import Histogram
from cardprof.results.trace.indexer import TraceIndexer
from cardprof.results.trace.records import COMMAND, EVENT, FRAME, STACK, Kind, Purpose, SpanType
from cardprof.results.trace.stacks import Tree
from cardprof.symbols.search.store import ResultFiles

END_NS, STEP_NS = 10**10, 10**6
# How many processes share the work, and how many bytes of records make a slice.
cut_up = pytest.mark.parametrize(
    ("processes", "slice_bytes"), [(1, 1 << 20), (1, 500), (40, 1 << 20), (40, 500)]
)


def indexed(parts, slice_bytes):
    """Returns the tables of these parts of logs, in memory."""
    with tempfile.TemporaryDirectory() as name, patch.object(slices, "SLICE_BYTES", slice_bytes):
        folder, pauses = Path(name), Pauses(Summary())
        pauses.start(Header())
        summary, files = Summary(start_ns=1, duration_ns=END_NS), ResultFiles(folder / "files")
        indexer = TraceIndexer(
            folder / "trace", summary, files, ProcessHistory(), pauses, Checksums()
        )
        for part in parts:
            part.seen_ns = END_NS
            indexer.describe(part)
        indexer.end()
        for part in parts:
            indexer.add(part)
        indexer.finish(
            Tree(lambda _, offset: offset, CallTree().extend, lambda image: None, PythonCodes())
        )
        return {
            table: {name: column.copy() for name, column in indexer.tables.table(table).items()}
            for table in ("commands", "command_sums", "spans")
        }


def launch(process, number, duration_ns, caller):
    """Returns the parts that log one launch, and the stack that has only `caller`."""
    stack, start_ns = 1000 * process + caller, STEP_NS * (number + 1)
    frames, command = np.array([(caller, 0, 0)], FRAME), np.zeros(1, COMMAND)
    command[["purpose", "dimensions", "tid", "correlation"]] = Purpose.KERNEL, 1, process, stack
    command[["enqueued", "queued", "start"]] = start_ns
    command[["end", "seen"]] = start_ns + duration_ns
    logged = STACK.pack(stack, 0, 1, 1, 0) + frames.tobytes()
    return [
        Trace(stream=process, api="opencl"),
        Trace(stream=process, lane=Trace.STACKS, data=logged),
        Trace(stream=process, lane=Trace.COMMANDS, data=command.tobytes()),
    ]


@pytest.fixture
def slow(processes, slice_bytes):
    def callers_of_outliers(*clusters):
        """Takes for each cluster a count, a duration and a caller. Processes launch by turns."""
        counts, durations, callers = zip(*clusters, strict=True)
        spread = np.random.default_rng(0).uniform(1, 1.1, sum(counts))
        durations, callers = np.repeat(durations, counts) * spread, np.repeat(callers, counts)
        launches = enumerate(zip(durations.astype(int).tolist(), callers.tolist(), strict=True))
        parts = [part for n, each in launches for part in launch(n % processes, n, *each)]
        tables = indexed(parts, slice_bytes)
        commands, sums = tables["commands"], tables["command_sums"]
        marks, threads = commands["is_slow"], commands["thread"]
        of_cells = zip(sums["first_row"], sums["end_row"], sums["thread"], strict=True)
        assert sums["is_slow"].tolist() == [
            (marks & (threads == thread))[first:end].sum() for first, end, thread in of_cells
        ]
        return callers[marks[np.argsort(commands["start"])]].tolist()

    return callers_of_outliers


@cut_up
def test_a_few_slow_launches_are_outliers(slow):
    assert slow((1, 9000, 1), (100, 1000, 1), (2, 9000, 1)) == [1, 1, 1]


@cut_up
def test_seven_launches_are_too_few_to_compare(slow):
    assert slow((6, 1000, 1), (1, 9000, 1)) == []
    assert slow((7, 1000, 1), (1, 9000, 1)) == [1]


@cut_up
def test_a_cluster_is_no_outlier_but_a_launch_beyond_it_is(slow):
    assert slow(*[(10, 1000, 1), (1, 9000, 1)] * 12) == []
    assert slow((100, 1000, 1), (12, 9000, 1), (1, 90_000, 1)) == [1]


@cut_up
def test_launches_from_another_stack_are_compared_with_each_other(slow):
    assert slow((100, 1000, 1), (41, 9000, 2)) == []
    assert slow((100, 9000, 1), (40, 1000, 2), (1, 9000, 2)) == [2]


@cut_up
def test_a_launch_that_is_alone_with_its_stack_is_compared_with_all(slow, processes):
    assert slow((100, 1000, 1), (1, 9000, 2), (1, 1000, 3)) == [2]
    assert slow((100, 1000, 1), (3, 9000, 2)) == ([] if processes == 1 else [2, 2, 2])


@cut_up
def test_a_slow_frame_is_marked(processes, slice_bytes):
    parts = []
    for number, duration_ns in enumerate([9000] + [1000] * 20 + [1400, 2000]):
        for kind in SpanType.FRAME, SpanType.TASK:
            events = np.zeros(2, EVENT)
            events["kind"], events["type"], events["value"] = (Kind.BEGIN, Kind.END), kind, kind
            events["time"] = STEP_NS * (number + 1) + np.array([0, duration_ns])
            parts.append(Trace(stream=number % processes, lane=Trace.EVENTS, data=events.tobytes()))
    spans = indexed(parts, slice_bytes)["spans"]
    assert sorted((spans["end"] - spans["start"])[spans["is_slow"]]) == [2000, 9000]


def test_bins_do_not_grow_with_the_trace():
    histogram, generator = Histogram(), np.random.default_rng(0)
    for _ in range(20):
        threads = generator.integers(0, 3, 5000)
        numbers = histogram.add({"thread": threads}, generator.integers(1024, 2048, 5000))
        assert (histogram.bins["thread"][numbers] == threads).all()
    assert len(histogram.bins["count"]) == 64 * 3
    assert histogram.bins["count"].sum() == 100_000

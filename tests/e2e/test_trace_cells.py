"""Sums of pieces and blocks give the very tables that the rows give."""

import shutil
from dataclasses import replace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.trace import devices, kernels, trace_cells, trace_rows
from cardprof.queries.answer import answer
from cardprof.queries.causes import IdleCauses
from cardprof.queries.profile import Hotspots
from cardprof.results import spill
from cardprof.results.gaps import gaps
from cardprof.results.index import stretches
from cardprof.results.result import Result
from cardprof.results.trace import pieces, slices
from cardprof.results.trace.pieces import Pieces
from cardprof.results.waits import activity
from support import needs
from support.binaries import tool
from support.product import Cardprof

FAILING = """#include "opencl_host.h"
int main(void) {
    open_device();
    for (int i = 0; i < 50; i++) clCreateBuffer(context, 0, i % 2, 0, 0);
}
"""


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """A result with several slices, processes, threads, names, shapes and errors."""
    needs.opencl()
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("cells"))
    (folder / "failing.c").write_text(FAILING)
    sources = (needs.PROGRAMS / "opencl_launches.c", needs.PROGRAMS / "opencl_work.c")
    for source in (*sources, folder / "failing.c"):
        tool("cc", f"-I{needs.PROGRAMS}", source, "-lOpenCL", "-o", folder / source.stem)
    script = "./opencl_launches threads 200 & ./opencl_work & ./failing; wait"
    path = cardprof.record("--", "sh", "-c", script).path
    with patch.object(slices, "SLICE_BYTES", 8000):
        shutil.rmtree(path / "index")
        result = Result(path, cardprof.home)
    with result, patch.object(trace_cells, "BLOCK_ROWS", 16):
        yield result


def from_rows():
    """Within this, no table reads sums."""
    return patch.object(trace_cells, "select", trace_rows.select)


def test_a_selection_reads_fewer_cells_than_rows(result):
    whole, trace = Selection(time_ns=(0, 1e15)), result.cards[0].index.trace
    assert len(Pieces.of(trace, "calls").starts) > 2
    cells = trace_cells.select(result, whole, trace_cells.LAUNCHES)[0][0]
    assert len(cells["count"]) < cells["count"].sum() / 3
    assert cells["count"].sum() == 830
    assert sum(row["errors"] for row in kernels.api(result, whole).rows) >= 25


@settings(max_examples=60)
@given(st.data())
def test_cells_give_the_tables_that_rows_give(result, data):
    trace = result.cards[0].index.trace
    edges = {int(t) for name in ("commands", "calls") for t in trace.table(name)["start"]}
    times = st.lists(st.sampled_from(sorted(edges)), min_size=2, max_size=2, unique=True)
    filters = [{}, {}, {"kernel": ["light"]}, {"process": ["opencl_work"]}, {"frame": ["*(slow)"]}]
    filters += [
        {"thread": [str(thread.tid) for thread in trace.lists.threads[n::2]]} for n in (0, 1)
    ]
    selection = Selection(data.draw(st.sampled_from(filters)), tuple(sorted(data.draw(times))))
    for table in (kernels.kernels, kernels.transfers, kernels.api, devices.devices):
        summed = table(result, selection)
        with from_rows():
            plain = table(result, selection)
        assert summed.notes == plain.notes
        for row, twin in zip(plain.rows, summed.rows, strict=True):
            assert twin.pop("deviation_ns", 0) == pytest.approx(row.pop("deviation_ns", 0), abs=1)
            assert twin == row


@settings(max_examples=30)
@given(st.data())
def test_the_idle_time_of_threads_is_the_same_from_sums_as_from_gaps(result, data):
    trace = result.cards[0].index.trace
    edges = sorted(set(trace.table("commands")["enqueued"].tolist()))
    times = data.draw(st.lists(st.sampled_from(edges), min_size=2, max_size=2, unique=True))
    threads = {"thread": [str(thread.tid) for thread in trace.lists.threads[::2]]}
    result.cards[0].forget()
    with patch.object(stretches, "BLOCK_ROWS", 8):
        (found,) = devices._idle_ns(result, Selection(threads, tuple(sorted(times))))
    result.cards[0].forget()
    idle = trace_rows.select(
        result, Selection(threads, tuple(sorted(times))), lambda card: devices.gap_rows(card, ())
    )[0][0]
    assert sum(found.values()) == idle.window.inside_ns(idle["start"], idle["end"]).sum()


@pytest.mark.parametrize("event", ["device-time", "device-idle", "wall-time"])
def test_a_derived_event_is_the_same_in_small_parts_and_from_sums(result, event):
    found = gaps(result.cards[0].index.trace.table("commands"))
    middles = sorted(((found.starts + found.ends) // 2).tolist())
    window = middles[len(middles) // 8], middles[-1]

    def tables():
        result.cards[0].forget()
        selections = [Selection(time_ns=t, event=event) for t in (None, window)]
        requests = [Hotspots(selection=s, group_by=("thread", "function")) for s in selections]
        requests += [IdleCauses(selection=replace(s, event=None)) for s in selections]
        return [sorted(map(repr, answer(result, request).rows)) for request in requests]

    with patch.object(stretches, "BLOCK_ROWS", 1 << 30):
        whole = tables()
    with (
        patch.object(stretches, "BLOCK_ROWS", 8),
        patch.object(pieces, "ROWS_AT_ONCE", 32),
        patch.object(activity, "ROWS_A_BATCH", 16),
        patch.object(spill, "_MOST_BYTES_IN_MEMORY", 100),
    ):
        assert tables() == whole
    result.cards[0].forget()
    assert all(whole)

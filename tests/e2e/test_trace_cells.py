"""The viewer's kept sums give the very tables that the rows give."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cardprof.analysis.select.selection import Selection
from cardprof.analysis.trace import devices, kernels, trace_cells
from cardprof.results.result import Result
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
def twins(tmp_path_factory):
    """One result, opened twice. It has several processes, threads, names, shapes and errors."""
    needs.opencl()
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("cells"))
    (folder / "failing.c").write_text(FAILING)
    sources = (needs.PROGRAMS / "opencl_launches.c", needs.PROGRAMS / "opencl_work.c")
    for source in (*sources, folder / "failing.c"):
        tool("cc", f"-I{needs.PROGRAMS}", source, "-lOpenCL", "-o", folder / source.stem)
    script = "./opencl_launches threads 200 & ./opencl_work & ./failing; wait"
    path = cardprof.record("--", "sh", "-c", script).path
    plain, summed = Result(path, cardprof.home), Result(path, cardprof.home)
    trace_cells.keep(summed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace_cells, "BLOCK_ROWS", 16)
        yield plain, summed


def test_a_selection_reads_fewer_cells_than_rows(twins):
    whole = Selection(time_ns=(0, 1e15))
    rows, cells = (trace_cells.select(twin, whole, trace_cells.LAUNCHES)[0][0] for twin in twins)
    assert len(cells["count"]) < len(rows["start"]) / 3
    assert cells["count"].sum() == len(rows["start"]) == 830
    assert sum(row["errors"] for row in kernels.api(twins[1], whole).rows) >= 25


@settings(max_examples=60)
@given(st.data())
def test_cells_give_the_tables_that_rows_give(twins, data):
    trace = twins[0].cards[0].index.trace
    edges = {int(t) for name in ("commands", "calls") for t in trace.table(name)["start"]}
    times = st.lists(st.sampled_from(sorted(edges)), min_size=2, max_size=2, unique=True)
    filters = [{}, {}, {"kernel": ["light"]}, {"process": ["opencl_work"]}, {"frame": ["*(slow)"]}]
    filters += [
        {"thread": [str(thread.tid) for thread in trace.lists.threads[n::2]]} for n in (0, 1)
    ]
    selection = Selection(data.draw(st.sampled_from(filters)), tuple(sorted(data.draw(times))))
    for table in (kernels.kernels, kernels.transfers, kernels.api, devices.devices):
        plain, summed = (table(twin, selection) for twin in twins)
        assert summed.notes == plain.notes
        for row, twin in zip(plain.rows, summed.rows, strict=True):
            assert twin.pop("deviation_ns", 0) == pytest.approx(row.pop("deviation_ns", 0), abs=1)
            assert twin == row

"""The memory that an OpenCL program allocates: its peak, its lines and its track."""

import pytest

from support import needs, opencl

PROGRAM = needs.PROGRAMS / "python/buffers.py"
MB = 1 << 20


def line_of(words):
    return next(n for n, line in enumerate(PROGRAM.read_text().splitlines(), 1) if words in line)


@pytest.mark.parametrize("runtime", ["pocl", pytest.param("intel", marks=pytest.mark.runtimes)])
def test_the_peak_is_that_of_the_buffers_that_were_live_together(cardprof, runtime):
    python, env = opencl.runtime(runtime, cardprof.folder / "pocl")
    result = cardprof.record("--", python, PROGRAM, env=env)
    rows = result.rows("kernels", "--memory")
    assert [(row["line"], row["count"], row["bytes"]) for row in rows] == [
        (line_of("# large"), 1, 64 * MB),
        (line_of("# small"), 3, 6 * MB),
        (line_of("# image"), 1, 4 * MB),
        (line_of("# shared"), 1, MB),
    ]
    assert {row["peak_bytes"] for row in rows} == {75 * MB}
    assert sum(row["share"] for row in rows) == pytest.approx(1)
    track = result.rows("timeline", "--track", "counters")
    levels = [row["value"] // MB for row in track]
    assert levels[:12] == [2, 4, 6, 10, 11, 75, 11, 43, 11, 10, 6, 4]
    assert result.rows("info")[0]["trace_losses"] == {}

    after = f"{track[6]['start_ns'] / 1e9 + 0.05}:"
    later = result.rows("kernels", "--memory", "--time", after)
    assert (later[0]["line"], later[0]["peak_bytes"]) == (line_of("# later"), 43 * MB)
    (whole,) = result.rows("kernels", "--memory", "--group-by", "process")
    assert whole["bytes"] == 75 * MB


def test_a_program_without_allocations_says_so(cardprof):
    result = cardprof.record("--", "true")
    assert not result.rows("kernels", "--memory")
    assert "No allocation" in result.table("kernels", "--memory")["notes"][0]

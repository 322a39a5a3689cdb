"""The decoder's C files call one another in one direction only."""

from graphlib import TopologicalSorter

from support import needs
from support.binaries import tool


def test_no_calls_between_the_decoders_files_form_a_circle(tmp_path):
    defined_in, needed_by = {}, {}
    for source in (needs.ROOT / "src/cardprof/results/decode/c").glob("*.c"):
        tool("cc", "-c", "-D_GNU_SOURCE", source, "-o", compiled := tmp_path / "part.o")
        symbols = [line.split()[:2] for line in tool("nm", "-gP", compiled).splitlines()]
        defined_in |= {name: source.name for name, kind in symbols if kind != "U"}
        needed_by[source.name] = {name for name, kind in symbols if kind == "U"}
    calls = {
        file: {defined_in[name] for name in names & defined_in.keys()}
        for file, names in needed_by.items()
    }
    order = list(TopologicalSorter(calls).static_order())  # It raises CycleError for a circle.
    assert order.index("sites.c") < order.index("unwind.c") < order.index("decoder.c")

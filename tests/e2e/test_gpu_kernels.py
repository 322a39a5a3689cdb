"""gpu-kernels and CUDA's memory, from an H200's captures, and under `tests/run -m gpu` afresh."""

import pytest

from support import gpu, invariants, results
from support.gpu import line_of

ROUNDS = 12
COPIED_BYTES = 4 << 26


@pytest.fixture(scope="module", params=["replayed", pytest.param("live", marks=pytest.mark.gpu)])
def machine(request, tmp_path_factory):
    return (gpu.Live if request.param == "live" else gpu.Replayed)(tmp_path_factory.mktemp("gpu"))


@pytest.fixture(scope="module")
def measured(machine):
    """The program fails, and so this does, if a kernel runs twice or hangs."""
    return machine.scene("measured")


def short(name):
    return name.removeprefix("void ").partition("(")[0]


def kernels(recording, *arguments):
    return {short(row["name"]): row for row in recording.rows("kernels", *arguments)}


def test_counts_are_those_that_the_source_gives(measured):
    rows = kernels(measured)
    assert rows["copy"]["global_requests"] == 2 * COPIED_BYTES // (32 * 16)
    assert rows["copy"]["dram_read_bytes"] == pytest.approx(COPIED_BYTES, rel=0.03)
    sectors = [rows[name]["sectors_per_request"] for name in ("coalesced", "copy", "scattered")]
    assert sectors == pytest.approx([4, 16, 32], rel=0.001)
    # Each of its 4,000 warps stores and loads once, with all 32 threads in one bank.
    assert rows["roomy"]["bank_conflicts"] == pytest.approx(4000 * 2 * 31, rel=0.02)
    assert rows["sums<48, 256>"]["local_sectors"] == 0 < rows["sums<48, 2048>"]["local_sectors"]


def test_occupancy_is_set_against_what_cuda_allows_and_its_limit_is_named(measured):
    rows = kernels(measured)
    expected = {
        "copy": (1, None),
        "chase": (0.5, "block size"),
        "sums<48, 256>": (0.5, "registers"),
        "roomy": (0.25, "shared memory"),
    }
    for name, (most, limit) in expected.items():
        assert (rows[name]["theoretical_occupancy"], rows[name]["occupancy_limit"]) == (most, limit)
        assert 0 < rows[name]["occupancy"] <= most
    assert rows["chase"]["occupancy"] == pytest.approx(1 / 64, rel=0.05)


def test_measured_launches_and_their_time_are_left_out(measured):
    tally = kernels(measured)["tally"]
    assert tally["measured_launches"] >= 1 and 5 <= tally["count"] <= ROUNDS - 5
    assert tally["max_ns"] < 20_000 and tally["measured_share"] == 1
    (device,) = measured.rows("kernels", "--devices")
    assert device["idle_ns"] < 150e6 and "in which kernels were measured" in measured.notes(
        "kernels"
    )
    assert measured.rows("info")[0]["trace_losses"] == {}
    invariants.check(measured.path)


def test_each_kernel_that_is_left_alone_has_its_reason(measured):
    rows = kernels(measured)
    assert {name: row["not_attributed"] for name, row in rows.items() if row["not_attributed"]} == {
        "once": "few launches",
        "in_graph": "in a graph",
        "together": "cooperative",
        "consumer": "overlaps",
        "producer": "GPU busy",
        "listener": "waits",
    }
    assert rows["consumer"]["count"] == ROUNDS and rows["consumer"]["max_ns"] < 50e6
    assert rows["listener"]["count"] == ROUNDS - 1 and rows["listener"]["max_ns"] < 50e6
    assert rows["growing"]["occupancy"] and rows["growing"]["count"] >= 20


def test_the_roofline_names_each_bound(measured):
    rows = kernels(measured, "--roofline")
    assert [rows[name]["bound"] for name in ("copy", "arithmetic", "chase")] == [
        "memory",
        "compute",
        "latency",
    ]
    assert rows["copy"]["busiest_unit"] == "DRAM"
    assert rows["copy"]["saving_ns"] < 0.25 * rows["copy"]["total_ns"]
    assert rows["chase"]["saving_ns"] > 0.99 * rows["chase"]["total_ns"]
    savings = [row["saving_ns"] or 0 for row in rows.values()]
    assert savings == sorted(savings, reverse=True)


@pytest.mark.parametrize(
    ("rule", "slow", "repaired", "launch"),
    [
        ("uncoalesced-access", "scattered", "coalesced", "scattered<<<"),
        ("register-spills", "sums<48, 2048>", "sums<48, 256>", "sums<48, 2048><<<"),
    ],
)
def test_advice_gives_the_launching_line_and_its_repair_is_faster(
    measured, rule, slow, repaired, launch
):
    rows = kernels(measured)
    (finding,) = [row for row in measured.rows("advise") if row["rule"] == rule]
    assert (short(finding["function"]), finding["line"]) == (slow, line_of("measured.cu", launch))
    whole_ns = sum(row["total_ns"] for row in rows.values())
    assert finding["share"] == pytest.approx(rows[slow]["saving_ns"] / whole_ns, rel=0.001)
    assert rows[slow]["mean_ns"] > 5 * rows[repaired]["mean_ns"]


def test_only_the_chosen_kernels_are_measured_and_as_often_as_asked(machine):
    chosen = machine.scene("chosen")
    rows = kernels(chosen)
    counts = {
        name: row["measured_launches"] for name, row in rows.items() if row["measured_launches"]
    }
    assert counts == {"scattered": 3, "sums<48, 256>": 3}
    assert (rows["scattered"]["count"], rows["copy"]["count"]) == (ROUNDS - 4, ROUNDS)
    assert rows["scattered"]["sm__inst_executed.sum"] % (4096 * 4096 // 32) == 0
    assert rows["copy"]["not_attributed"] == "not chosen"
    roofline = chosen.table("kernels", "--roofline")
    assert not roofline["rows"] and "name no GPU metrics" in roofline["notes"][0]


def test_a_choice_that_leaves_every_kernel_alone_is_noted(cardprof, monkeypatch):
    note = "so none was measured"
    assert note not in results.captured(cardprof, "chosen").notes()
    none_chosen = dict.fromkeys(range(10_000), "not chosen")
    monkeypatch.setattr("cardprof.results.trace.measured.left_alone", lambda *_: none_chosen)
    assert note in results.captured(cardprof, "chosen").notes()


def test_the_peak_of_memory_has_its_lines(measured):
    rows = measured.rows("kernels", "--memory")
    assert [(row["line"], row["count"], row["bytes"]) for row in rows] == [
        (line_of("measured.cu", "&brief, 1 << 30"), 1, 1 << 30),
        (line_of("measured.cu", "cudaMalloc(&memory"), 2, 2 * COPIED_BYTES),
        (line_of("measured.cu", "cudaMalloc(&counts"), 1, 1 << 20),
    ]
    levels = [row["value"] for row in measured.rows("timeline", "--track", "counters")]
    assert max(levels) == rows[0]["peak_bytes"] and levels[-1] == 2 * COPIED_BYTES + (1 << 20)
    assert levels[-2] - levels[-1] == 1 << 29  # From the stream's pool.


def test_copies_say_whether_the_hosts_memory_was_pinned(measured):
    for view in ((), ("--instances",)):
        rows = measured.rows("kernels", "--transfers", *view)
        kinds = {row["name"]: row["host_memory"] for row in rows}
        assert kinds == {"memcpy HtoD": "pinned", "memcpy DtoH": "pageable", "memset": None}


def test_nearly_all_of_a_training_steps_kernel_time_has_counters(machine):
    llama = machine.scene("llama-kernels")
    rows = llama.rows("kernels", "--task", "step")
    assert sum(row["share"] * row["measured_share"] for row in rows) > 0.99
    gemm = next(row for row in rows if "nvjet" in row["name"] or "gemm" in row["name"])
    assert gemm["busiest_unit"] == "tensor cores" and 0.5 < gemm["tensor_share"] < 0.99
    assert all(row["occupancy"] <= 1.05 * row["theoretical_occupancy"] for row in rows[:20])
    assert llama.rows("info")[0]["trace_losses"] == {}


def test_a_task_does_not_count_the_time_in_which_kernels_were_measured(machine):
    tasks = machine.scene("llama-kernels").rows("kernels", "--tasks")
    step = next(row for row in tasks if row["name"] == "step")
    assert step["total_ns"] == pytest.approx(step["mean_ns"] * step["count"], rel=0.001)
    assert step["max_ns"] < 0.3e9  # Measuring one step's kernels takes over a second.


def test_a_program_that_exits_while_it_is_measured_ends_well_and_keeps_its_counters(machine):
    rows = machine.scene("driver-only").rows("kernels")
    assert [(row["name"], row["count"]) for row in rows] == [("brief", 1)]
    assert rows[0]["occupancy"] and rows[0]["tensor_share"] == 0  # They are in different sets.

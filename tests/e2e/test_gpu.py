"""Each test reads a capture from an H100, and under `tests/run -m gpu` a fresh recording too."""

import re
import subprocess
import sys
from collections import Counter

import pytest

from cardprof.results.result import Result
from support import gpu
from support.gpu import COUNTERS, HOTSPOTS, SOURCES, line_of
from support.product import assert_three_to_one

SOURCE_DIR = ("--search-dir", f"source={SOURCES}")
READ_LINE = line_of("known_answers.cu", "sum += *cell")


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    return gpu.Live(tmp_path_factory.mktemp("gpu"))


@pytest.fixture(scope="module", params=["replayed", pytest.param("live", marks=pytest.mark.gpu)])
def machine(request, tmp_path_factory):
    if request.param == "live":
        return request.getfixturevalue("live")
    return gpu.Replayed(tmp_path_factory.mktemp("replayed"))


def kernels(recording, *arguments):
    return {row["name"]: row for row in recording.rows("kernels", *arguments)}


def findings(recording, rule):
    return {row["function"]: row for row in recording.rows("advise") if row["rule"] == rule}


def test_a_three_to_one_pair_is_within_a_point_by_samples_and_by_time(machine):
    pair = machine.scene("pair")
    assert_three_to_one(pair.by("function", "--module", "[Dynamic]"), least=0.999, within=0.01)
    timed = kernels(pair)
    assert (timed["heavy"]["count"], timed["light"]["count"]) == (100, 100)
    assert timed["heavy"]["share"] == pytest.approx(0.75, abs=0.01)


@pytest.mark.parametrize("scene", ["pair", "known-hotspots", "training", "fault"])
def test_kept_and_lost_samples_add_up_to_cuptis_own_total(machine, scene):
    recording = machine.scene(scene)
    (row,) = recording.rows("info", "--event", "gpu-cycles")
    counted = Result(recording.path, recording.cardprof.home).cards[0].index.summary.gpu
    assert row["samples"] == sum(recording.by(measure="samples").values()) > 1000
    assert row["lost"] == counted.dropped
    assert recording.by(measure="samples")["[no address]"] == counted.without_address > 0
    assert row["samples"] + row["lost"] == counted.taken


def test_samples_belong_to_the_range_that_launched_their_kernel(machine):
    """The ranges end long before their kernels start."""
    pair = machine.scene("pair")
    rows = pair.rows("report", "--group-by", "task,kernel,function")
    assert {(row["task"], row["kernel"], row["function"]) for row in rows if row["samples"]} == {
        ("forward", "heavy", "heavy"),
        ("backward", "light", "light"),
        (None, None, "[no address]"),
    }
    assert set(+pair.by("function", "--task", "backward")) == {"light"}
    assert set(+pair.by("function", "--kernel", "heavy")) == {"heavy"}
    assert set(kernels(pair, "--task", "forward")) == {"heavy"}


def test_samples_follow_their_kernels_over_time(machine):
    known = machine.scene("known-hotspots")
    launches = known.rows("kernels", "--instances", "--kernel", "conflicting")
    half = f"{launches[0]['start_ns'] / 1e9}:{launches[4]['end_ns'] / 1e9}"
    options = ("--time", half, "--module", "[Dynamic]")
    ((name, count),) = (+known.by("function", *options, measure="samples")).items()
    assert name == "conflicting"
    assert count == pytest.approx(known.by(measure="samples")[name] / 2, rel=0.05)


def test_counters_are_within_three_percent_of_ncus(machine):
    ours, theirs = kernels(machine.scene("known-counters")), machine.ncu()
    compared = [("conflicting", "bank_conflicts"), ("add", "dram_read_bytes")]
    compared += [("add", "dram_write_bytes"), *((name, "occupancy") for name in theirs)]
    for name, key in compared:
        assert ours[name][key] == pytest.approx(theirs[name][key], rel=0.03), (name, key)
    assert ours["conflicting"]["conflict_share"] == pytest.approx(31 / 32, abs=0.005)
    assert ours["conflict_free"]["conflict_share"] < 0.001
    assert ours["starved"]["active_sms"] < 0.2 < 0.95 < ours["add"]["active_sms"]


def test_opencl_shows_the_same_conflicts_and_its_ptx(machine):
    opencl = machine.scene("opencl")
    timed = kernels(opencl)
    assert timed["conflicting"]["bank_conflicts"] == pytest.approx(1056 * 8 * 20000 * 31, rel=0.01)
    assert timed["conflict_free"]["conflict_share"] < 0.001
    assert timed["conflicting"]["count"] == 10
    assert kernels(opencl, "--transfers")["clEnqueueReadBuffer"]["bytes"] == 1056 * 256 * 4
    assert set(findings(opencl, "bank-conflicts")) == {"conflicting"}
    assert (
        "ld.volatile.shared.f32"
        in opencl.cardprof.run("annotate", opencl.path, "--all-kernels").stdout
    )


def test_the_conflicting_line_is_the_hottest(machine):
    known = machine.scene("known-hotspots")
    top = known.rows("report", "--group-by", "function,line,stall")[0]
    assert (top["function"], top["line"], top["stall"]) == (
        "conflicting",
        READ_LINE,
        "mio_throttle",
    )
    assert known.by("function", "--stall", "long_scoreboard").most_common(1)[0][0] == "add"
    rows = known.rows("annotate", "conflicting", *SOURCE_DIR)
    hottest = max(rows, key=lambda row: row["samples"])
    assert hottest["instruction"].startswith("LDS") and "sum += *cell" in hottest["source"]
    assert sum(row["samples"] for row in rows) == known.by(measure="samples")["conflicting"]


@pytest.mark.parametrize("scene", ["known-hotspots", "known-counters"])
def test_advice_names_each_kernels_fault_and_spares_the_twin(machine, scene):
    known = machine.scene(scene)
    assert set(findings(known, "bank-conflicts")) == {"conflicting"}
    assert set(findings(known, "memory-bound")) == {"add"}
    assert set(findings(known, "low-occupancy")) == {"starved"}
    assert "conflict_free" not in {row["function"] for row in known.rows("advise")}
    assert "failed" not in known.notes("advise")
    if scene == "known-hotspots":
        for rule in ("bank-conflicts", "stalled-line"):
            assert findings(known, rule)["conflicting"]["line"] == READ_LINE


def test_counters_over_time_add_up_to_the_known_bytes(machine):
    known = machine.scene("known-counters")
    rows = known.rows("timeline", "--track", "counters", "--event", "dram_read", "--step", "0.02")
    read = sum(row["value"] * (row["end_ns"] - row["start_ns"]) / 1e9 for row in rows)
    assert read == pytest.approx(100 * 2 * 2**30, rel=0.01)
    paths = {row["path"]: row for row in known.rows("kernels", "--bandwidth", "--kernel", "add")}
    assert paths["dram_write"]["bytes"] == pytest.approx(100 * 2**30, rel=0.01)
    assert 0.6 < paths["dram_read"]["share"] + paths["dram_write"]["share"] < 1


def test_pcie_counts_the_copies(machine):
    everything = machine.scene("everything-counters")
    paths = {row["path"]: row for row in everything.rows("kernels", "--bandwidth")}
    for path, copied in (("pcie_read", 4 << 28), ("pcie_write", 2 << 28)):
        assert copied <= paths[path]["bytes"] < 1.5 * copied  # Packets have headers.
        assert (
            paths[path]["highest_bytes_per_second"] <= 1.01 * paths[path]["peak_bytes_per_second"]
        )


def test_other_metrics_can_be_chosen(machine):
    timed = kernels(machine.scene("asked"))
    # 8 warps each do 5 million multiply-adds, and a little for the loop.
    assert 4e7 <= timed["starved"]["sm__inst_executed_realtime.sum"] < 6e7
    assert 30 < timed["add"]["dram__bytes_read.sum.pct_of_peak_sustained_elapsed"] < 67
    assert timed["add"]["occupancy"] is None


def test_counters_that_may_be_anothers_are_withheld(machine):
    timed = kernels(machine.scene("everything-counters"))
    reasons = {name: timed[name]["not_attributed"] for name in ("left", "brief", "in_graph")}
    assert reasons == {"left": "overlaps", "brief": "too short", "in_graph": None}
    assert timed["left"]["occupancy"] is None and timed["in_child"]["occupancy"] > 0
    shared = machine.scene("shared")
    assert kernels(shared)["heavy"]["not_attributed"] == "shared device"
    assert kernels(shared)["heavy"]["active_sms"] is None
    assert "was shared" not in machine.scene("everything-counters").notes("kernels")


def test_advice_names_the_kernels_that_had_no_counters(machine):
    notes = machine.scene("shared").notes("advise")
    assert re.search(r"no counters for heavy \(\S+ of all kernels' time, shared device\)", notes)


@pytest.mark.parametrize("scene", ["everything-counters", "everything-hotspots"])
def test_streams_graphs_contexts_and_children_are_traced(machine, scene):
    everything = machine.scene(scene)
    assert {name: row["count"] for name, row in kernels(everything).items()} == {
        "left": 2,
        "right": 1,
        "in_graph": 12,
        "brief": 500,
        "blink": 500,
        "from_ptx": 1,
        "in_context": 1,
        "in_child": 2,
        "heavy": 2,
        "light": 2,
    }
    last = {row["name"]: row for row in everything.rows("kernels", "--instances")}
    left, right = last["left"], last["right"]
    assert right["start_ns"] < left["end_ns"] and left["queue"] != right["queue"]
    assert left["pid"] == right["pid"] != last["in_child"]["pid"] and left["tid"] != right["tid"]
    assert last["in_graph"]["task"] == "replay"
    assert last["heavy"]["global_size"] == [1056 * 256] and last["heavy"]["registers"] > 0
    assert len({row["device"] for row in last.values()}) == 1
    copied = {name: row["bytes"] for name, row in kernels(everything, "--transfers").items()}
    assert copied == {
        "memcpy HtoD": 4 << 28,
        "memcpy DtoH": 2 << 28,
        "memcpy DtoD": 1 << 28,
        "memset": 4096,
    }
    calls = kernels(everything, "--api")
    assert calls["cudaGraphLaunch"]["count"] == 4
    assert calls["cuLaunchKernel"]["count"] == 1  # The runtime's own calls of it are left out.
    assert calls["cudaMalloc"]["error_names"] == ["CUDA_ERROR_OUT_OF_MEMORY"]
    assert not everything.rows("info")[0]["trace_losses"]


def test_a_kernel_lies_between_its_launch_and_the_wait_for_it(machine):
    pair = machine.scene("pair")
    trace = Result(pair.path, pair.cardprof.home).cards[0].index.trace
    calls, launches = trace.table("calls"), trace.table("commands")
    (wait_end,) = calls["end"][calls["name"] == trace.lists.texts.index("cudaDeviceSynchronize")]
    assert 0 < wait_end - launches["end"].max() < 200_000
    assert (launches["start"] > launches["enqueued"]).all()


def test_a_context_that_cannot_be_sampled_is_reported(machine):
    everything = machine.scene("everything-hotspots")
    sampled = everything.by()
    assert sampled["from_ptx"] and sampled["heavy"] and not sampled["in_child"]
    assert "like 1 other, had a CUDA context that was traced but not sampled" in everything.notes()
    assert everything.rows("info", "--event", "gpu-cycles")[0]["lost"] is None


def test_torch_is_named_and_triton_annotates_to_python(machine):
    training = machine.scene("training")
    shares = +training.by()
    assert sum(shares.values()) == pytest.approx(1)
    assert set(shares) - set(kernels(training)) == {"[no address]"}
    assert "no address" in {row["reason"].partition(":")[0] for row in training.rows("why")}
    assert any(name.startswith("nvjet") or "gemm" in name for name in shares)
    assert training.by("task")["prepare"] == pytest.approx(shares["squash"])
    rows = training.rows("annotate", "squash", *SOURCE_DIR)
    hottest = max(rows, key=lambda row: row["samples"])
    assert hottest["line"] == line_of("training.py", "tl.sin") and "tl.sin" in hottest["source"]


def test_nvrtcs_kernels_are_named_and_decoded(machine):
    nvrtc = machine.scene("nvrtc")
    assert nvrtc.by("function", "--module", "[Dynamic]")["from_nvrtc"] > 0.99
    rows = nvrtc.rows("annotate", "from_nvrtc")
    in_loop = sum(row["samples"] for row in rows if row["instruction"].startswith("FFMA"))
    assert in_loop > 0.95 * sum(row["samples"] for row in rows)
    assert "compile with -lineinfo" in nvrtc.notes("report", "--group-by", "line")


def test_jit_lines_gives_cupys_kernels_their_source(machine):
    rows = machine.scene("nvrtc-lines").rows("annotate", "from_nvrtc", "--view", "source")
    hottest = max(rows, key=lambda row: row["samples"] or 0)
    assert hottest["line"] == 4 and hottest["source"].endswith("x = x * 1.0001f + 1;")


def test_a_fault_is_reported_and_what_came_before_is_kept(machine):
    fault = machine.scene("fault")
    assert "kernel fault in light: cudaDeviceSynchronize returned CUDA_ERROR_" in fault.notes()
    assert kernels(fault)["heavy"]["count"] == 5 and fault.by()["heavy"] > 0.97


def test_an_abrupt_exit_keeps_its_launches_and_admits_to_lost_samples(machine):
    abrupt = machine.scene("abrupt")
    assert kernels(abrupt)["heavy"]["count"] == 5
    assert "skipped its exit handlers" in abrupt.notes()
    assert abrupt.rows("info", "--event", "gpu-cycles")[0]["lost"] is None


def test_children_of_multiprocessing_keep_all_that_torchs_profiler_sees(machine):
    workers = machine.scene("workers")
    trace = Result(workers.path, workers.cardprof.home).cards[0].index.trace
    threads = trace.table("commands")["thread"].tolist()
    by_process = Counter(trace.lists.threads[thread].pid for thread in threads)
    assert list(by_process.values()) == machine.torch_profiler() and len(by_process) == 6
    assert kernels(workers, "--transfers")["memcpy DtoH"]["count"] == 6 * 200
    assert workers.rows("info")[0]["trace_losses"] == {}


def test_a_process_killed_at_work_has_its_launches_copies_fills_and_graphs_counted(machine):
    killed = machine.scene("killed")
    counts = {name: row["count"] for name, row in kernels(killed).items()}
    assert counts == {"heavy": 5, "light": 5, "in_graph": 3}
    assert killed.rows("info")[0]["trace_losses"] == {"unfinished": 5, "unfinished_graphs": 2}
    assert "an unknown number of commands is left out" in killed.notes("kernels")


def test_a_steps_commands_have_the_operators_that_torchs_profiler_gives_them(machine):
    llama, ours = machine.scene("llama"), Counter()
    for options in (), ("--transfers",):
        for row in llama.rows("kernels", *options, "--task", "step", "--group-by", "operator"):
            ours[row["operator"]] += row["count"]
    assert ours == machine.operators()


def test_a_steps_kernels_have_their_line_and_their_nn_module(machine):
    llama = machine.scene("llama")
    rows = llama.rows("kernels", "--task", "step", "--group-by", "line")
    words = ("loss = forward(", "loss.backward()", "optimizer.step()")
    assert {row["line"] for row in rows} == {line_of("llama.py", each) for each in words}
    rows = llama.rows("kernels", "--task", "step", "--group-by", "nn_module,operator")
    counts = {(row["nn_module"], row["operator"]): row["count"] for row in rows}
    assert counts["Linear", "aten::mm"] == 4 * 7 + 1 and counts["LlamaRMSNorm", "aten::rsqrt"] == 9
    sampled = llama.by("function", "--task", "step", measure="total_share")
    assert 0.3 < sampled["Tensor.backward"] < 0.8 and sampled["train"] > 0.99


def test_a_launch_has_the_line_that_made_it_and_a_graph_that_of_its_replay(machine):
    rows = machine.scene("sites").rows("kernels", "--group-by", "name,line")
    assert {(row["line"], row["count"]) for row in rows} == {
        (line_of("sites.cu", words), count)
        for words, count in (
            ("// often", 90),
            ("// seldom", 30),
            ("// alone", 20),
            ("// replay", 6),
        )
    }


def test_samples_continue_their_launchs_stack_and_say_where_that_is_an_estimate(machine):
    sites = machine.scene("sites")
    shared = sites.by("function", "--kernel", "spin", measure="total_share")
    # One launch that the GPU holds up can move these away from 3 to 1.
    timed = sites.by(
        "function", "--kernel", "spin", "--event", "device-time", measure="total_share"
    )
    for name, share in (("often()", 0.75), ("seldom()", 0.25)):
        assert shared[name] == pytest.approx(timed[name], abs=0.03)
        assert timed[name] == pytest.approx(share, abs=0.1)
    assert shared["[divided by time]"] > 0.99
    alone = sites.by("function", "--kernel", "lone", measure="total_share")
    assert alone["main"] == 1 and "[divided by time]" not in alone


def test_a_copy_says_whether_the_hosts_memory_was_pageable(machine):
    sites = machine.scene("sites")
    commands = Result(sites.path, sites.cardprof.home).cards[0].index.trace.table("commands")
    assert sorted(commands["bytes"][commands["is_pageable"]]) == [1 << 20, 2 << 20]
    assert 4 << 20 in commands["bytes"]


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["cupy", "jax"])
def test_other_frameworks_launches_come_under_their_python_functions(live, library):
    times = live.scene(library).by("function", "--event", "device-time", measure="total_share")
    assert times["often"] == pytest.approx(3 * times["seldom"], rel=0.1)


@pytest.mark.gpu
def test_a_process_that_calls_underscore_exit_keeps_its_last_samples(live):
    left = live.cardprof.record(*HOTSPOTS, "--", "./work", "leave")
    assert left.rows("info", "--event", "gpu-cycles")[0]["lost"] is not None
    assert_three_to_one(left.by("function", "--module", "[Dynamic]"), least=0.999, within=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [(COUNTERS, HOTSPOTS), (HOTSPOTS, COUNTERS)])
def test_a_second_session_is_refused_before_its_program_starts(live, first, second):
    cardprof, waiting = live.cardprof, ("sh", "-c", "echo ready; read line")
    with cardprof.start(
        "record", "-o", cardprof.new_path(), *first, "--", *waiting, stdin=subprocess.PIPE
    ) as holder:
        assert holder.stdout.readline() == "ready\n"
        message = cardprof.fails("record", *second, "--", "touch", "started", status=125)
        # A sampler that gets past that refusal must not take the trace with it.
        forced = cardprof.record("--env", "CARDPROF_GPU_PERIOD=19", "--", "./work", "pair", "3")
        holder.communicate("\n")
    assert f"another session is running {first[1]}" in message
    assert not (live.folder / "started").exists()
    assert kernels(forced)["heavy"]["count"] == 3
    assert ("was traced, but not sampled" in forced.notes()) == (first == COUNTERS)


@pytest.mark.gpu
def test_mistakes_on_a_gpu_get_their_cause(live):
    def refusal(*options):
        return live.cardprof.fails("record", *options, "--", "true", status=125)

    assert "finds no GPU" in refusal(*COUNTERS, "--env", "CUDA_VISIBLE_DEVICES=")
    assert "CUPTI did not load" in refusal(*HOTSPOTS, "--env", "CARDPROF_CUPTI=/missing.so")
    assert "did you mean dram__bytes_read.sum" in refusal("-e", "dram__byte_read.sum")
    listed = live.cardprof.json("events", "dram__bytes")["rows"]
    assert "dram__bytes_read.sum" in {row["event"] for row in listed}
    assert "may trace and sample" in live.cardprof.run("doctor").stdout
    untraced = live.cardprof.record("--env", "CARDPROF_CUPTI=/missing.so", "--", "./work", "child")
    assert "in_child" in untraced.process.stdout and "CUPTI did not load" in untraced.notes()


@pytest.mark.gpu
def test_torchs_profiler_is_explained_and_the_program_runs_on(live):
    live.need("torch", "triton")
    recording = live.cardprof.record("--", sys.executable, "training.py", "profiler")
    assert "loss" in recording.process.stdout
    assert "another CUPTI client" in recording.notes()
    assert kernels(recording)["squash"]["count"] == 30

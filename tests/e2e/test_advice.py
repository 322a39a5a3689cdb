"""Each rule finds its mistake in a real program, and nothing in the repaired twin."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.advice import commands, profile
from cardprof.analysis.advice.periods import Periods
from cardprof.analysis.advice.rules import pageable_copies
from cardprof.cli.render.summary import summarise
from support import gpu, needs
from support.opencl import runtime
from support.product import Cardprof

pytestmark = pytest.mark.slow

# The rule, the function that it must blame, and the cases of advice.c with and without the mistake.
TWINS = [
    ("build-in-loop", "small", "build-each-time", "build-once"),
    ("transfer-bound", "clEnqueue", "copy-each-time", "copy-once"),
    ("device-idle", "", "take-turns", "overlap"),
    ("wait-in-loop", "", "take-turns", "overlap"),
    ("scheduler-overhead", "scale", "tiny-launches", "one-launch"),
    ("scheduler-overhead", "scale", "tiny-groups", "one-launch"),
    ("too-few-work-groups", "tuned", "one-group", "many-groups"),
    ("low-utilisation", "lopsided", "lopsided", "many-groups"),
    ("heavy-math", "precise", "precise", "cheap"),
    ("heavy-math", "dividing", "dividing", "multiplying"),
    ("gather-scatter", "strided", "strided", "contiguous"),
    ("masked-execution", "both_sides", "both-sides", "one-side"),
    ("prefetch-cost", "prefetching", "prefetching", "streaming"),
    ("not-vectorised", "scalar", "scalar", "vector"),
]
CASES = ["guarded", "narrow-groups", "wide-groups", "few-items"]
CASES += dict.fromkeys(case for twin in TWINS for case in twin[2:])
RATE = ("-F", 2999)
CORES = len(os.sched_getaffinity(0))


def needs_cores(rule):
    if CORES == 1 and rule in ("too-few-work-groups", "low-utilisation"):
        pytest.skip("needs two cores")


def needs_masks():
    if "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("needs AVX-512, without which compilers seldom gather or mask")


def compiled(source, folder, *flags):
    usual = ["-g", "-fno-omit-frame-pointer", needs.PROGRAMS / source, "-o", folder / "program"]
    subprocess.run([needs.tool("cc"), *usual, *flags], check=True)
    return folder / "program"


class Cases:
    """One recording of every case, each between two launches of `mark`."""

    def __init__(self, name, folder):
        needs.opencl()
        self.runtime, self.cardprof = name, Cardprof(folder)
        self._program = compiled("advice.c", folder, "-O1", "-lOpenCL")
        self._variables = runtime(name, folder / "cache")[1]
        self.result = self.record(*CASES)
        marks = self.result.rows("kernels", "--instances", "--kernel", "mark")
        self.windows = {
            case: ("--time", f"{(first['end_ns'] + 1) / 1e9}:{last['enqueued_ns'] / 1e9}")
            for case, first, last in zip(CASES, marks[::2], marks[1::2], strict=True)
        }

    def record(self, *cases, flags=()):
        words = (self._program, needs.PROGRAMS / "advice.cl", 0.25, *cases)
        return self.cardprof.record(*RATE, *flags, "--", *words, env=self._variables)

    def findings(self, case, *more):
        return self.result.rows("advise", *self.windows[case], *more)


@pytest.fixture(scope="module", params=["pocl", pytest.param("intel", marks=pytest.mark.runtimes)])
def cases(request, tmp_path_factory):
    return Cases(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="module")
def threads(tmp_path_factory):
    folder = tmp_path_factory.mktemp("threads")
    cardprof = Cardprof(folder)
    program, recorded = compiled("advice_threads.c", folder, "-O3", "-fopenmp", "-lm"), {}

    def record(case, count=CORES):
        if (case, count) not in recorded:
            variables = {"OMP_NUM_THREADS": str(count)}
            recorded[case, count] = cardprof.record(*RATE, "--", program, case, env=variables)
        return recorded[case, count]

    return record


def by_rule(rows):
    return {row["rule"]: row for row in reversed(rows)}


@pytest.mark.parametrize(("rule", "function", "mistake", "repair"), TWINS)
def test_a_mistake_is_found_and_its_repair_is_not(cases, rule, function, mistake, repair):
    needs_cores(rule)
    if rule in ("gather-scatter", "masked-execution"):
        needs_masks()
    assert rule not in by_rule(cases.findings(repair))
    found = by_rule(cases.findings(mistake))
    if (cases.runtime, rule) == ("intel", "low-utilisation") and rule not in found:
        # TBB's idle threads yield, so on a busy machine they seem to want a CPU. That excuses the
        # rule only if the threads did wait for a CPU, through much of this very case.
        threads = cases.result.rows("timeline", "--view", "threads", *cases.windows[mistake])
        first, last = map(float, cases.windows[mistake][1].split(":"))
        assert sum(row["preempted_ns"] for row in threads) > 0.3 * (last - first) * 1e9
        return
    assert (found[rule]["function"] or "").startswith(function)
    assert 0.1 <= found[rule]["share"] <= 1


def test_a_well_tuned_kernel_gets_no_advice(cases):
    """Not for the serial time in which its program starts and builds it, either."""
    result = cases.record("tuned")
    assert "Did not check" not in result.notes("advise")
    rules = by_rule(result.rows("advise")).keys()
    if cases.runtime == "intel" and rules == {"build-bound"}:
        # It has no cache, and may well build for longer than this short program then works.
        shares = result.by("category")
        assert shares["JIT compiler"] > shares["kernels"]
        return
    assert not rules and result.notes("advise").startswith("Nothing stands out.")
    assert "advise" not in result.process.stderr.replace(str(result.path), "")


def test_a_bounds_check_is_no_divergence(cases):
    assert "masked-execution" not in by_rule(cases.findings("guarded"))


@pytest.mark.parametrize(
    ("rule", "kernel", "mnemonic", "source"),
    [
        ("prefetch-cost", "prefetching", "prefetch|prfm", "AHEAD"),
        ("heavy-math", "precise", "call|bl", "pow("),
    ],
)
def test_a_finding_has_its_line_and_shows_beside_its_instructions(
    cases, rule, kernel, mnemonic, source
):
    result, window = cases.result, cases.windows[kernel]
    if cases.runtime == "intel":  # It gives lines only when asked, since that changes its code.
        result, window = cases.record(kernel, flags=["--jit-lines"]), ("--kernel", kernel)
    finding = by_rule(result.rows("advise", *window))[rule]
    lines = (needs.PROGRAMS / "advice.cl").read_text().splitlines()
    assert source in finding["source"] == lines[finding["line"] - 1].strip()
    table = result.table("annotate", kernel, *window)
    marked = [row for row in table["rows"] if any(rule in text for text in row["findings"])]
    assert marked and {row["address"] for row in marked} == set(finding["addresses"])
    assert all(re.match(mnemonic, row["instruction"]) for row in marked)
    assert any(finding["advice"] in note for note in table["notes"])


def test_elapsed_time_gets_no_findings_about_samples(cardprof, compile_c):
    source = (
        "float a[4096];\n"
        "int main(void) { for (int n = 0; n < 200000; n++)\n"
        "  for (int i = 0; i < 4096; i++) a[i] = a[i] * 1.0001f + 1; }\n"
    )
    result = cardprof.record("--waits", "--", compile_c(source))
    assert any(row["findings"] for row in result.rows("annotate", "main"))
    rows = result.rows("annotate", "main", "--event", "wall-time")
    assert rows and not any(row["findings"] for row in rows)


def test_evidence_has_the_programs_own_numbers(cases):
    needs_cores("too-few-work-groups")
    (groups,) = cases.findings("one-group")
    assert f"1024/1024, make 1 work-group for {CORES} cores" in groups["evidence"]
    builds = by_rule(cases.findings("build-each-time"))["build-in-loop"]
    count = len(cases.result.rows("kernels", "--builds", *cases.windows["build-each-time"]))
    assert f"built {count} times, always from the same source" in builds["evidence"]
    (maths,) = cases.findings("precise")
    assert "(pow)" in maths["evidence"] and "native_powr" in maths["advice"]


def test_more_work_groups_keep_the_preferred_multiple(cases):
    needs_cores("too-few-work-groups")
    multiple = {"pocl": 8, "intel": 128}[cases.runtime]
    finding = by_rule(cases.findings("one-group"))["too-few-work-groups"]
    assert finding["file"].endswith("advice.c")
    if multiple * CORES <= 1024:
        size = int(re.search(r"a local size of (\d+)", finding["advice"])[1])
        assert size % multiple == 0 and size * CORES <= 1024
    advice = by_rule(cases.findings("few-items"))["too-few-work-groups"]["advice"]
    assert "global size" in advice and f"in groups of {multiple}," in advice


def test_a_local_size_is_blamed_only_where_it_loses_the_vectors(cases):
    narrow, wide = (by_rule(cases.findings(f"{size}-groups")) for size in ("narrow", "wide"))
    is_blamed = "local size" in narrow["not-vectorised"]["advice"]
    assert is_blamed == ("not-vectorised" not in wide) == (cases.runtime == "intel")


def test_filters_narrow_the_advice_or_say_that_they_cannot(cases):
    assert by_rule(cases.findings("precise", "--kernel", "precise")).keys() == {"heavy-math"}
    assert cases.findings("precise", "--kernel", "cheap") == []
    window = cases.windows["take-turns"]
    assert cases.findings("take-turns", "--function", "tuned") == []
    of_thread = by_rule(cases.findings("take-turns", "--thread", "program"))
    assert {"device-idle", "wait-in-loop"} <= of_thread.keys()
    notes = cases.result.notes("advise", *window, "--function", "tuned")
    assert "device-idle" in notes and "--function does not apply" in notes


def test_a_serial_program_is_told_so_and_a_parallel_one_is_not(threads):
    needs_cores("low-utilisation")
    (finding,) = threads("serial").rows("advise")
    assert finding["rule"] == "low-utilisation" and finding["function"].startswith("pass")
    assert "only 1 thread" in finding["evidence"] and finding["share"] > 0.7
    assert threads("parallel").rows("advise") == []


def test_a_finding_is_not_put_at_a_line_that_has_hardly_any_of_its_time(cardprof, tmp_path):
    needs_cores("low-utilisation")
    (script := tmp_path / "starts.py").write_text(
        "import os, sys\n"
        "sum(range(200_000))\n"
        "os.execv(sys.executable, ['python', '-m', 'timeit', '-n1', '-r1', 'sum(range(10**8))'])\n"
    )
    result = cardprof.record("--", sys.executable, script)
    assert by_rule(result.rows("advise"))["low-utilisation"]["file"] is None


@pytest.mark.parametrize(("callers", "named"), [(1, "caller0"), (8, None)])
def test_a_finding_names_no_function_that_has_little_of_it(cardprof, tmp_path, callers, named):
    """Twelve functions of an installed package share the time evenly, and so do their callers."""
    needs_cores("low-utilisation")
    (folder := tmp_path / "site-packages").mkdir()
    steps = [f"def step{n}():\n    for _ in range(20_000): pass\n" for n in range(12)]
    (folder / "steps.py").write_text(
        "".join(steps) + "STEPS = [eval(f'step{n}') for n in range(12)]"
    )
    calling = "def caller{}():\n    for step in steps.STEPS: step()\n"
    (script := tmp_path / "work.py").write_text(
        "import steps, time\n"
        + "".join(map(calling.format, range(callers)))
        + "while time.thread_time() < 1: "
        + "; ".join(f"caller{n}()" for n in range(callers))
    )
    result = cardprof.record("--", sys.executable, script, env={"PYTHONPATH": str(folder)})
    finding = by_rule(result.rows("advise"))["low-utilisation"]
    assert (finding["function"], finding["line"]) == (named, named and 3)


# Each of the host's steps computes for a while, and then launches a kernel and waits for it.
STEPS = """
#include <time.h>
#include "opencl_host.h"
#define STEP(n) void step##n(cl_command_queue queue, cl_kernel kernel) { \\
    for (clock_t end = clock() + 5000; clock() < end;) for (volatile int i = 0; i < 9999; i++); \\
    clEnqueueNDRangeKernel(queue, kernel, 1, NULL, (size_t[]){1}, NULL, 0, NULL, NULL); \\
    clFinish(queue); }
STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)
int main(int argc, char **argv) {
    open_device();
    cl_command_queue queue = new_queue(0);
    cl_kernel kernel = clCreateKernel(built("kernel void empty() {}", NULL), "empty", NULL);
    void (*steps[])() = {step0, step1, step2, step3, step4, step5, step6, step7};
    for (int turn = 0; turn < 160; turn++) steps[turn % atoi(argv[1])](queue, kernel);
}
"""


@pytest.mark.parametrize(("steps", "named"), [(1, "step0"), (8, None)])
def test_idle_time_names_no_function_that_has_little_of_it(cardprof, compile_c, steps, named):
    needs.opencl()
    program = compile_c(STEPS, "-lOpenCL", f"-I{needs.PROGRAMS}")
    finding = by_rule(cardprof.record("--", program, steps).rows("advise"))["device-idle"]
    assert finding["function"] == named and " in step" in finding["evidence"]


def test_other_programs_load_is_not_held_against_this_one(threads, spawn):
    for _ in range(2 * CORES):
        spawn(["sh", "-c", "while :; do :; done"])
    assert threads("large_chunks").rows("advise") == []


def test_small_chunks_of_an_openmp_loop_are_found(threads):
    """With one thread, so that the answer is the same on a busy machine."""
    assert "scheduler-overhead" in by_rule(threads("small_chunks", 1).rows("advise"))
    assert "scheduler-overhead" not in by_rule(threads("large_chunks", 1).rows("advise"))


@pytest.mark.parametrize("compiler", [("cc", "-fopenmp"), ("clang-15", "-fopenmp=libomp")])
def test_spinning_in_openmp_is_not_counted_as_work(cardprof, tmp_path, compiler):
    """Debian's builds of both runtimes have no names for the functions that spin."""
    needs_cores("low-utilisation")
    source, program = needs.PROGRAMS / "advice_threads.c", tmp_path / "program"
    subprocess.run(
        [needs.tool(compiler[0]), compiler[1], "-g", "-O2", source, "-o", program, "-lm"],
        check=True,
    )
    variables = {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "ACTIVE", "KMP_USE_YIELD": "0"}
    result = cardprof.record(*RATE, "--", program, "uneven", env=variables)
    shares = result.by("category")
    assert shares["spinning"] > 0.3 and shares.get("scheduler", 0) < 0.15
    found = by_rule(result.rows("advise"))
    assert "scheduler-overhead" not in found
    if "Other processes used" not in result.notes("advise"):  # They would excuse the spinning.
        assert found["spin-waiting"]["file"].endswith("advice_threads.c")


def test_a_maths_library_is_found_and_the_summary_ends_with_it(threads):
    needs.file("/usr/share/doc/libc6-dbg")  # Only its symbols name the variants of powf.
    result = threads("powers")
    rows = result.rows("advise")
    maths = by_rule(rows)["heavy-math"]
    assert maths["function"] == "powers" and "powf(" in maths["source"]
    assert [row["share"] for row in rows] == sorted((row["share"] for row in rows), reverse=True)
    summary, _, advice = result.process.stderr.partition("For more, run")
    assert "heavy-math" not in summary and "heavy-math in powers" in advice
    assert "  evidence  pow in libm" in result.cardprof.run("advise", result.path).stdout
    assert "heavy-math" not in by_rule(threads("products").rows("advise"))


def test_pageable_copies_are_named_only_if_they_recur(tmp_path, monkeypatch):
    """The capture copies 1 and 2 MiB of pageable memory once, and 4 MiB of pinned memory."""
    sites = gpu.Replayed(tmp_path).scene("sites")
    monkeypatch.setattr(commands, "LEAST_NS", 0)
    assert "pageable-copies" not in by_rule(sites.rows("advise"))
    monkeypatch.setattr(pageable_copies, "_FEWEST_COPIES", 1)
    monkeypatch.setattr(pageable_copies, "_MOST_IDLE_SHARE", 0)
    assert "pageable-copies" not in by_rule(sites.rows("advise"))
    monkeypatch.setattr(pageable_copies, "_MOST_IDLE_SHARE", 1e6)
    finding = by_rule(sites.rows("advise"))["pageable-copies"]
    assert finding["evidence"].startswith("2 transfers of 3 MB") and finding["function"] == "main"


def test_few_samples_give_no_finding(threads):
    result = threads("powers")
    end_s = result.rows("timeline")[-1]["end_ns"] / 1e9
    window = ("--time", f"{end_s - 0.02}:")
    assert result.rows("advise", *window) == []
    assert "that takes 100 samples" in result.notes("advise", *window)


@pytest.fixture
def summary(threads, monkeypatch, capsys):
    result = threads("powers")
    monkeypatch.setenv("CARDPROF_HOME", str(result.cardprof.home))
    return lambda: summarise(result.path) or capsys.readouterr().err


def test_a_failing_rule_costs_neither_the_summary_nor_other_findings(summary, monkeypatch):
    monkeypatch.setattr("cardprof.analysis.advice.rules.device_idle.find", lambda _: 1 / 0)
    text = summary()
    assert "For more, run" in text and "heavy-math in" in text
    assert "Did not check device-idle: it failed with ZeroDivisionError" in text


def test_the_summary_says_what_it_had_no_time_for(summary, monkeypatch):
    needs_cores("low-utilisation")
    monkeypatch.setattr(profile, "_MOST_QUICK_ROWS", 0)
    text = summary()
    assert "heavy-math in" in text
    assert re.search("Did not check .*low-utilisation.*: a result of this size", text)


SPANS = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 8)), max_size=8)


@given(SPANS, SPANS, st.integers(1, 4))
def test_periods_behave_as_sets_of_moments(first, second, least):
    moments = np.arange(40)

    def both_ways(spans):
        starts, lengths = np.array(spans, np.int64).reshape(-1, 2).T
        depth = ((starts <= moments[:, None]) & (moments[:, None] < starts + lengths)).sum(axis=1)
        assert (
            Periods.covered(starts, starts + lengths, least).hold(moments) == (depth >= least)
        ).all()
        return Periods.of(starts, starts + lengths), depth > 0

    (a, in_a), (b, in_b) = both_ways(first), both_ways(second)
    for periods, expected in ((a | b, in_a | in_b), (a & b, in_a & in_b), (a - b, in_a & ~in_b)):
        assert (periods.hold(moments) == expected).all()
        assert periods.total_ns == expected.sum()
        halves = periods.time_within(np.array([0, 10 * least]), np.array([10 * least, 40]))
        assert halves.tolist() == [expected[: 10 * least].sum(), expected[10 * least :].sum()]

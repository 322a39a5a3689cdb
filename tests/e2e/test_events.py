"""Sampling and counting events other than time, on this machine."""

import os
import subprocess
import sys

import pytest

from support import needs
from support.product import Cardprof, assert_three_to_one

GETPPID = "syscalls:sys_enter_getppid"
WITH_TRACEFS = (
    *("unshare", "--mount", "sh", "-c"),
    'test -d /sys/kernel/tracing/events || mount -t tracefs nodev /sys/kernel/tracing; exec "$@"',
    "sh",
)


@pytest.fixture
def tracing(tmp_path):
    """A cardprof that sees tracefs, in a mount namespace of its own."""
    needs.root()
    needs.tool("unshare")
    return Cardprof(tmp_path, prefix=WITH_TRACEFS)


def counts(result):
    return {row["event"]: row["count"] for row in result.rows("info") if row["mode"] == "counted"}


def test_counted_system_calls_are_exact(tracing, compile_c):
    program = compile_c("known_events.c")
    result = tracing.record("--count", f"{{page-faults:u,{GETPPID}}}", "--", program, 6000)
    assert counts(result)[GETPPID] == 24000
    assert 24000 < counts(result)["page-faults:u"] < 24300  # Starting a program faults too.
    track = result.rows("timeline", "--track", "counters", "--event", GETPPID)
    assert sum(row["value"] for row in track) == 24000


def test_counted_faults_of_a_running_program_are_exact(cardprof, compile_c, spawn):
    """Between its two reads of standard input, it does nothing else that could fault."""
    source = """
        #include <sys/mman.h>
        #include <unistd.h>
        static void touch(long pages) {
            long page = sysconf(_SC_PAGESIZE);
            volatile char *at = mmap(0, pages * page, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise((void *)at, pages * page, MADV_NOHUGEPAGE);
            for (long n = 0; n < pages; n++) at[n * page] = 1;
        }
        int main(void) {
            for (char c = 0; touch(12345), write(1, &c, 1) && read(0, &c, 1););
        }
    """
    process = spawn([compile_c(source)], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    process.stdout.read(1)
    process.stdin.write(b"x")
    process.stdout.read(1)
    ends = process.stdin.fileno(), process.stdout.fileno()
    once = "import os; os.write({}, b'x'); os.read({}, 1)".format(*ends)
    flags = ("--count", "page-faults:u", "--pid", process.pid, "--while", "--")
    result = cardprof.record(*flags, sys.executable, "-c", once, pass_fds=ends)
    assert counts(result) == {"page-faults:u": 12345}


@pytest.mark.parametrize("rate", [[], ["-c", "7"]])
def test_sampled_faults_and_system_calls_fall_on_their_functions(tracing, compile_c, rate):
    program = compile_c("known_events.c")
    result = tracing.record(*rate, "-e", f"page-faults,{GETPPID}", "--", program, 4000)
    faults = {row["function"]: row["event:page-faults"] for row in result.rows()}
    (total,) = result.rows("report", "--group-by", "card")
    calls = result.by("function", "--event", GETPPID, measure="total_share")
    for function, known in (("many", 12000), ("few", 4000)):
        assert faults[function] == pytest.approx(known, rel=0.03)
        assert calls[function] * total[f"event:{GETPPID}"] == pytest.approx(known, rel=0.03)


def test_totals_agree_with_perf_stat_on_a_real_pmu(cardprof, compile_c):
    if not any(
        row["event"] == "instructions" for row in cardprof.json("events", "instructions")["rows"]
    ):
        pytest.skip("needs a hardware PMU")
    program = compile_c("fixed_work.c")
    command = [needs.tool("perf"), "stat", "-x,", "-e", "instructions:u", program]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    # perf scales each type of core up to the whole run, so that is undone.
    fields = [line.split(",") for line in lines if line[:1].isdigit()]
    theirs = sum(int(f[0]) * float(f[4]) / 100 for f in fields)
    ours = counts(cardprof.record("--count", "instructions:u", "--", program))
    assert sum(ours.values()) == pytest.approx(theirs, rel=0.03)


def test_modifiers_split_an_event(cardprof, compile_c):
    needs.root()
    result = cardprof.record(
        "-e", "cpu-clock:u,cpu-clock:k", "--", compile_c("known_events.c"), 20000
    )
    assert "vmlinux" not in +result.by("module", "--event", "cpu-clock:u")
    assert result.by("module", "--event", "cpu-clock:k")["vmlinux"] > 0.9


def test_the_list_is_of_events_that_open(tracing):
    rows = {row["event"]: row for row in tracing.json("events", "--all", "faults")["rows"]}
    assert rows["page-faults"]["can_sample"]
    (row,) = tracing.json("events", "enter_getppid")["rows"]
    assert (row["event"], row["kind"], row["can_sample"]) == (GETPPID, "tracepoint", True)
    for row in tracing.json("events", "--all", "cache-misses")["rows"]:
        assert row["can_count"] or row["detail"].startswith("cannot count")
    misspelt = tracing.fails("record", "-e", GETPPID + "d", "--", "true", status=125)
    assert f"did you mean {GETPPID}" in misspelt


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["-e", "page-fualts"], "did you mean page-faults"),
        (["-e", "cycles:x"], ":x is not a modifier"),
        (["-e", "{cycles"], "cannot read the event list"),
        (["-e", "faults,page-faults"], "page-faults is given twice"),
        (["-e", "cs:u"], "they happen in Linux"),
        (["-e", "faults/period=0/"], "at least 1"),
        (["-e", "faults/period=1k/"], "needs a whole number"),
        (["-e", "faults/perod=1/"], "takes no term perod"),
        (["-e", "cpu-clock/freq=9999999/"], "samples at most"),
        (["-e", "cpu-clock", "-c", "100"], "in nanoseconds"),
        (["--count", "faults/period=2/"], "takes no rate"),
        (["-e", ",".join(["cs"] * 200)], "at most 128 events"),
        (["-F", "10", "-c", "10"], "not both"),
        (["--analysis", "explore"], "choose hotspots, exploration"),
        (["--sampler", "python-perf", "--call-graph", "fp"], "gives no call stacks"),
        (["--sampler", "python-perf", "-e", "cpu-clock,faults"], "samples one event"),
    ],
)
def test_a_mistake_is_explained_before_the_program_starts(cardprof, flags, words):
    assert words in cardprof.fails("record", *flags, "--", "touch", "ran", status=125)
    assert os.listdir(cardprof.folder) == ["home"]


def test_a_named_event_is_never_swapped(cardprof):
    done = cardprof.run("record", "-o", "result", "-e", "cycles", "--", "true", status=None)
    if done.returncode:
        assert done.stderr.startswith("cardprof: cannot sample cycles: ")
    else:
        assert all("cycles" in row["event"] for row in cardprof.json("info", "result")["rows"])


@pytest.fixture
def python_perf():
    check = "import sys; sys.path.append('/usr/lib/python3/dist-packages'); from perf import evsel"
    if subprocess.run([sys.executable, "-c", check], capture_output=True).returncode:
        needs.missing("linux-perf, built for this Python")
    return ("--sampler", "python-perf")


def test_both_samplers_agree(cardprof, compile_c, python_perf):
    program = compile_c("three_to_one.c")
    ours, theirs = (cardprof.record(*flags, "--", program, 1600) for flags in ((), python_perf))
    shares = ours.by(), theirs.by()
    assert_three_to_one(shares[1], least=0.9, within=0.03)
    for function in ("heavy", "light"):
        assert shares[1][function] == pytest.approx(shares[0][function], abs=0.03)
    assert "with python-perf" in theirs.notes()
    assert theirs.rows("info")[0]["lost"] is None


def test_python_perf_in_a_time_namespace(cardprof, compile_c, python_perf):
    cardprof.prefix = needs.shifted_clock(1000)
    result = cardprof.record(*python_perf, "--", compile_c("three_to_one.c"))
    assert_three_to_one(result.by("function", "--time", "0:60"))


def test_python_perf_follows_children_and_running_processes(
    cardprof, compile_c, spawn, python_perf
):
    program = compile_c("three_to_one.c")
    result = cardprof.record(*python_perf, "--", "sh", "-c", f"sleep 0.5; {program}; true")
    assert_three_to_one(result.by(), least=0.8)
    assert "heavy" not in result.by("function", "--time", ":0.5")  # Its clock was converted.
    process = spawn([program, 60000])
    result = cardprof.record(*python_perf, "--pid", process.pid, "--duration", 1)
    assert result.by()["heavy"] + result.by()["light"] > 0.9 * result.user_share() > 0.5

"""The less usual ways in which perf records, each compared with what perf itself reports."""

import shutil
from collections import Counter

import pytest

from support import needs
from support.perf import perf, samples_by, total_shares
from support.perf_data import (
    DEFER_CALLCHAIN,
    KERNEL,
    LINUX_ADDRESS,
    PID,
    USER,
    USER_DEFERRED,
    PerfData,
    words,
)
from support.product import assert_three_to_one

pytestmark = pytest.mark.slow

CURRENT = pytest.param(True, id="current perf", marks=pytest.mark.runtimes)
both_perfs = pytest.mark.parametrize("current", [pytest.param(False, id="system's perf"), CURRENT])


def record(folder, options, *command, current, event="cpu-clock"):
    usual = ("-q", "-e", event, "-F", 2000, "-o", "perf.data")
    perf(folder, "record", *usual, *options.split(), "--", *command, current=current)
    return folder / "perf.data"


def stacks(result):
    """The folded export, with Linux's frames as one."""
    result.invoke("export", "--format", "folded", "-o", path := result.path.with_suffix(".folded"))
    lines = (line.rpartition(" ") for line in path.read_text().splitlines() if line[0] != "#")
    found = Counter()
    for stack, _, count in lines:
        frames = ("Linux" if name.startswith("[linux]") else name for name in stack.split(";"))
        found[" ".join(frames).removeprefix("program ")] += int(count)
    return found


def assert_totals_agree(result, theirs, *functions):
    ours = result.by(measure="total_share")
    for function in functions:
        assert 0 < ours[function] == pytest.approx(theirs[function], abs=0.005), function


# Its stacks are whole once they reach `start`, since the unwind table says that nothing calls that.
SOURCE = """#include "spin.h"
volatile int sink;
APART void heavy(void) { sink = *(volatile char *)__builtin_frame_address(0); }
APART void light(void) { sink = -*(volatile char *)__builtin_frame_address(0); }
APART void work(void) { heavy(), light(); }
APART int main(void) { work(); }
APART void start(void) { __asm__(".cfi_undefined rip"); main(); }
"""


@pytest.fixture
def program(compile_c):
    needs.machine("x86_64")
    return lambda *flags: compile_c(SOURCE, "-O0", "-fcf-protection=none", *flags)


@both_perfs
def test_branch_records_give_the_stacks(cardprof, program, tmp_path, current):
    data = PerfData(program("-fomit-frame-pointer"), branch_depth=8)
    heavy, light, stray = data.inside("heavy", "light", "_start")
    outer = [data.call("main", "work"), data.call("start", "main")]
    for _ in range(5):  # Without frame pointers, the rest of Linux's own chain is nonsense.
        data.add_sample(heavy, [USER, heavy, stray], [data.call("work", "heavy"), *outer])
    for _ in range(3):
        chain = [KERNEL, LINUX_ADDRESS, USER, light, stray]
        data.add_sample(LINUX_ADDRESS, chain, [data.call("work", "light"), *outer])
    data.add_sample(heavy, [USER, heavy], [data.call("work", "heavy")])
    data.add_sample(heavy, [USER, heavy], [data.call("work", "heavy")] * 8)
    result = cardprof.import_(path := data.write(tmp_path / "perf.data"))
    assert stacks(result) == {
        "start main work heavy": 5,
        "start main work light Linux": 3,
        "[cut stack] work heavy": 1,
        "[cut stack]" + " work" * 8 + " heavy": 1,
    }
    assert_totals_agree(result, total_shares(tmp_path, path, current), "main", "work", "heavy")
    assert "branch records" in result.notes()
    assert result.rows("info")[0]["duration_ns"] == 9000


@pytest.mark.runtimes
@pytest.mark.parametrize("options", ["", "-z --threads"])
def test_deferred_chains_are_joined_to_their_samples(cardprof, compile_c, tmp_path, options):
    needs.samples_in_linux()
    program = compile_c("in_linux.c")
    data = record(tmp_path, f"--call-graph fp,defer {options}", program, 20, current=True)
    if "CALLCHAIN_DEFERRED" not in perf(tmp_path, "report", "--stats", "-i", data, current=True):
        pytest.skip("needs a Linux that defers call chains (6.19)")
    result, theirs = cardprof.import_(data), total_shares(tmp_path, data, current=True)
    assert_totals_agree(result, theirs, "main", "below", "in_call", "in_itself")
    assert result.by(measure="total_share")["main"] > 0.9
    assert not {"[guest]", "[unmapped]"} & set(result.by("module", measure="total_share"))


def chains(data):
    """The user call chains of a sample in `heavy` and of one in `light`."""
    outer = [data.return_to("main", "work"), data.return_to("start", "main")]
    return ([*data.inside(f), data.return_to("work", f), *outer] for f in ("heavy", "light"))


def test_a_deferred_chain_is_found_anywhere_and_a_missing_one_cuts(cardprof, program, tmp_path):
    data = PerfData(program(), DEFER_CALLCHAIN)
    heavy, light = chains(data)
    in_linux = [KERNEL, LINUX_ADDRESS, USER_DEFERRED]
    data.add_deferred(1, heavy)  # Another CPU's ring may be written first.
    data.add_sample(heavy[0], [USER_DEFERRED, 1])
    data.add_sample(LINUX_ADDRESS, [*in_linux, 2])
    data.add_sample(LINUX_ADDRESS, [*in_linux, 2])
    data.add_sample(LINUX_ADDRESS, [*in_linux, 2], tid=PID + 1)
    data.add_sample(light[0], [USER_DEFERRED, light[1]])
    for _ in range(40):  # Over 2 MiB of other records.
        data.add(20, bytes(60000))
    data.add_deferred(2, light)
    result = cardprof.import_(data.write(tmp_path / "perf.data"))
    assert stacks(result) == {
        "start main work heavy": 1,
        "start main work light Linux": 2,
        "[cut stack] Linux": 1,
        "[cut stack] light": 1,
    }
    assert "For 2 samples, the recording lacks the deferred" in result.notes()


def test_unknown_markers_and_records_are_counted_and_never_read(cardprof, program, tmp_path):
    data = PerfData(program())
    heavy, light = chains(data)
    unknown = 2**64 - 768
    data.add_sample(heavy[0], [USER, *heavy[:2], unknown, *light[1:]])
    data.add_sample(heavy[0], [unknown, *light])
    data.add_sample(LINUX_ADDRESS, [KERNEL, LINUX_ADDRESS, unknown, *heavy, USER, *light])
    data.add(50, words(*light))
    data.add(200, words(*light))
    result = cardprof.import_(data.write(tmp_path / "perf.data"))
    assert stacks(result) == {
        "[cut stack] work heavy": 1,
        "[cut stack] heavy": 1,
        "start main work light Linux": 1,
    }
    assert "In 3 call chains" in result.notes()
    assert "2 records of a type that cardprof does not know (50, 200)" in result.notes()


@both_perfs
@pytest.mark.parametrize("options", ["-g", "-c 500000 --call-graph dwarf"])
def test_each_member_of_a_group_gets_its_samples(cardprof, compile_c, tmp_path, options, current):
    usual = ("-q", "-e", "{cpu-clock,page-faults,task-clock}:S", "-o", "perf.data")
    perf(tmp_path, "record", *usual, *options.split(), compile_c("in_linux.c"), current=current)
    listing = perf(tmp_path, "script", "-f", "-G", "-F", "event,period", current=current)
    samples, periods = Counter(), Counter()
    for period, event in map(str.split, listing.splitlines()):
        samples[event.removesuffix(":")] += 1
        periods[event.removesuffix(":")] += int(period)
    result = cardprof.import_("perf.data")
    assert len(samples) == 3
    assert {row["event"]: row["samples"] for row in result.rows("info")} == samples
    for event, total in periods.items():
        assert result.by("process", "--event", event, measure="period").total() == total
    member = next(event for event in samples if event.startswith("task-clock"))
    assert result.by("function", "--event", member, measure="total_share")["below"] > 0.9


@pytest.mark.parametrize(
    ("options", "current"), [("", False), pytest.param("-z", True, marks=pytest.mark.runtimes)]
)
def test_a_folder_from_perfs_threads_is_read_whole(cardprof, compile_c, tmp_path, options, current):
    program = compile_c("three_to_one.c")
    script = f"{program} 200 & {program} 200; wait"
    folder = record(tmp_path, f"--threads -g {options}", "sh", "-c", script, current=current)
    theirs = samples_by(tmp_path, folder, "sym", current)
    for source in (folder, folder / "data"):
        ours = cardprof.import_(source).by(measure="samples")
        assert ours.total() == theirs.total()
        assert (ours["heavy"], ours["light"]) == (theirs["heavy"], theirs["light"])


def test_what_is_left_of_such_a_folder_is_read_or_refused(cardprof, compile_c, tmp_path):
    folder = record(tmp_path, "--threads", compile_c("three_to_one.c"), 200, current=False)
    perf(tmp_path, "inject", "-f", "-i", folder, "-o", "joined")
    assert_three_to_one(cardprof.import_("joined").by())

    shutil.copy(folder / "data", tmp_path)
    assert "import the whole folder" in cardprof.fails("import", "data", "-o", "out")
    largest = max(folder.glob("data.*"), key=lambda part: part.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-3])
    assert f"{largest.name}, it is truncated" in cardprof.import_(folder).notes()
    (folder / "data.0").rename(folder / "data.9999")
    assert "data.0 is missing" in cardprof.import_(folder).notes()
    assert "is a folder, but not" in cardprof.fails("import", cardprof.home, "-o", "out")


@both_perfs
@pytest.mark.parametrize("options", ["--buildid-mmap", "-z"])
def test_the_vdso_is_named_without_perfs_cache(cardprof, compile_c, tmp_path, options, current):
    data = record(tmp_path, f"-N {options}", compile_c("in_linux.c"), current=current)
    found = cardprof.import_(data).by("function", "--module", "[vdso]", measure="samples")
    assert found.total() == samples_by(tmp_path, data, "dso", current)["[vdso]"] > 20
    assert sum(n for name, n in found.items() if "clock_gettime" in name) == found.total()

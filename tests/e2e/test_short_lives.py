"""Threads and processes that end within a period are sampled, or else have a row of their own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import needs
from support.product import assert_three_to_one, wait_for
from support.services import Agent, Daemon
from support.users import public_folder, unprivileged

UNSAMPLED = "[unsampled]"
CLOCK = ("-e", "cpu-clock")


def assert_is_sampled(result):
    shares = result.by(measure="total_share")
    assert_three_to_one(shares, "brief", "lasting", least=0.5, within=0.06)


def assert_is_made_up_for(result):
    shares = result.by()
    assert shares[UNSAMPLED] > 0.5 and 0.15 < shares["lasting"] < 0.28, shares.most_common(5)


@pytest.mark.parametrize(
    "kind, options",
    [
        ("threads", ()),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("processes", ()),
                ("threads", ("--call-graph", "fp")),
                ("threads", ("--call-graph", "dwarf")),
                ("threads", ("--call-graph", "none")),
                ("threads", ("-e", "page-faults", "--count", "task-clock", "--waits")),
            ]
        ),
    ],
)
def test_short_lives_rank_rightly_where_cpus_may_be_sampled(cardprof, compile_c, kind, options):
    needs.root()
    result = cardprof.record(*CLOCK, *options, "--", compile_c("short_lives.c"), kind)
    assert_is_sampled(result)
    row = result.rows("info")[0]
    assert 0.7 < row["samples"] / 997 / (row["count"] / 1e9) < 1.1  # None is counted twice.


@pytest.mark.slow
def test_short_threads_are_sampled_when_they_begin_long_after_attaching(cardprof, compile_c, spawn):
    needs.root()
    script = f"read go; exec {compile_c('short_lives.c')} threads late"
    target = spawn(["sh", "-c", script], stdin=subprocess.PIPE)
    recording = cardprof.start("record", *CLOCK, "-o", "out", "--pid", target.pid)
    wait_for(lambda: any(raw.stat().st_size for raw in cardprof.folder.glob("out/raw/*")))
    target.communicate(b"\n")
    recording.communicate()
    rows = cardprof.json("report", "out")["rows"]
    shares = {row["function"]: row["total_share"] for row in rows}
    assert shares["brief"] > 2 * shares["lasting"]


@pytest.fixture
def ordinary_user():
    if int(Path("/proc/sys/kernel/perf_event_paranoid").read_text()) < 1:
        pytest.skip("needs a perf_event_paranoid that keeps users from sampling whole CPUs")
    with public_folder() as folder:
        yield unprivileged(folder)


@pytest.mark.slow
def test_an_ordinary_users_missing_time_is_a_row_in_every_view(ordinary_user, compile_c):
    program = shutil.copy(compile_c("short_lives.c"), ordinary_user.folder)
    result = ordinary_user.record(*CLOCK, "--", program, "threads")
    assert_is_made_up_for(result)
    assert "ended before their next sample" in result.rows("why")[0]["reason"]
    assert result.by("function", "--thread", "worker")[UNSAMPLED] > 0.8
    (row, *_) = result.rows("info")
    assert row["unsampled"] == result.by(measure="samples")[UNSAMPLED]
    last = f"{0.95 * row['duration_ns'] / 1e9}:"  # Only `lasting` runs then.
    assert result.by("function", "--time", last)[UNSAMPLED] < 0.2
    assert UNSAMPLED not in result.by("function", "--event", "wall-time")
    ordinary_user.run("export", result.path, "--format", "folded", "-o", "folded")
    assert UNSAMPLED in (ordinary_user.folder / "folded").read_text()


@pytest.mark.slow
def test_time_in_linux_is_not_unsampled_for_a_user_who_cannot_sample_it(ordinary_user, compile_c):
    source = """
        #include <fcntl.h>
        #include <pthread.h>
        #include <unistd.h>
        #include "spin.h"
        static char zeros[1 << 20];
        static void *run(void *file) {
            while (cpu_ms() < 0.5 && read(*(int *)file, zeros, sizeof zeros)) {}
            return 0;
        }
        int main(void) {
            int file = open("/dev/zero", O_RDONLY);
            pthread_t threads[40];
            for (int round = 0; round < 25; round++) {
                for (int i = 0; i < 40; i++) pthread_create(threads + i, 0, run, &file);
                for (int i = 0; i < 40; i++) pthread_join(threads[i], 0);
            }
            SPIN(200);
        }"""
    program = shutil.copy(compile_c(source, name="in_linux"), ordinary_user.folder)
    assert ordinary_user.record("-e", "cpu-clock:u", "--", program).by()[UNSAMPLED] < 0.35


@pytest.mark.slow
def test_a_card_without_allow_all_samples_no_whole_cpus(cardprof, compile_c, spawn):
    needs.root()
    Agent(cardprof, spawn, name="closed", allow_all=False)
    Agent(cardprof, spawn, name="open")
    Daemon(cardprof, spawn)
    command = "--", compile_c("short_lives.c"), "threads"
    assert_is_made_up_for(cardprof.record("--card", "closed", *CLOCK, *command))
    assert_is_made_up_for(cardprof.record("--card", "closed", "--no-utilisation", *CLOCK, *command))
    assert_is_sampled(cardprof.record("--card", "open", *CLOCK, *command))


def assert_has_few_samples(result):
    """The stranger ran for 200 ms or more. Without a name, its samples would have a reason."""
    assert result.rows("info")[0]["samples"] < 60
    assert not {"stranger", "heavy"} & result.by().keys()
    assert sum(row["samples"] for row in result.rows("why") if row["module"] != UNSAMPLED) < 3


def test_a_program_that_gets_an_ended_childs_pid_is_not_sampled(cardprof, compile_c, spawn):
    needs.root()
    program = compile_c("reused_pids.c")
    taker = spawn([program, "take"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    pipes = {"stdin": taker.stdout, "stdout": taker.stdin}
    result = cardprof.record(*CLOCK, "--", program, "give", **pipes)
    assert taker.wait() == 0
    assert_has_few_samples(result)


def test_a_young_child_that_becomes_another_user_is_not_sampled(cardprof, compile_c):
    needs.root()
    program = compile_c("three_to_one.c", name="privileged")
    if os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("needs a temporary folder that honours set-user-ID")
    shutil.chown(program, "nobody")
    program.chmod(0o4755)
    script = f"for i in 1 2 3 4 5 6 7 8; do (:); done; {program}; true"
    assert_has_few_samples(cardprof.record(*CLOCK, "--", "sh", "-c", script))

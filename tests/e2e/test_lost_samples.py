"""What is said of the samples that a full ring drops."""

import os
import signal

import psutil
import pytest

from support.product import Recording, wait_for
from support.services import Agent

pytestmark = pytest.mark.slow

# The long-term releases before 6.0 have been given the count, so the emulated card's has it too.
REFUSES_TO_COUNT = """
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <sys/syscall.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_perf_event_open && ((struct perf_event_attr *)a)->read_format >> 4)
        return errno = EINVAL, -1;
    return ((long (*)(long, ...))dlsym(RTLD_NEXT, "syscall"))(number, a, b, c, d, e, f);
}
"""
FREQUENCY_HZ, BUSY_S = 4999, 1


def record_while_stopped(cardprof, agent, program):
    """The program ends while the agent is stopped, so no later record reports the ring's loss."""
    os.mkfifo(go := cardprof.folder / "go")
    path = cardprof.new_path()
    options = ("-o", path, "--card", agent.name, "-e", "cpu-clock", "-F", FREQUENCY_HZ)
    script = f"read line <{go}; exec {program} {BUSY_S * 1000}"
    with cardprof.start("record", *options, "--", "sh", "-c", script) as record:
        with go.open("w") as starter:
            (launched,) = psutil.Process(agent.process.pid).children()
            agent.process.send_signal(signal.SIGSTOP)
            print(file=starter)
        wait_for(lambda: launched.status() == psutil.STATUS_ZOMBIE, 120)
        agent.process.send_signal(signal.SIGCONT)
        errors = record.communicate()[1]
    assert record.returncode == 0, errors
    return Recording(cardprof, path)


def test_a_linux_that_counts_no_losses_does_not_get_them_blamed_on_threads(
    cardprof, spawn, compile_c
):
    older_linux = compile_c(REFUSES_TO_COUNT, "-shared", "-fPIC")
    agent = Agent(cardprof, spawn, prefix=("env", f"LD_PRELOAD={older_linux}"))
    recording = record_while_stopped(cardprof, agent, compile_c("three_to_one.c"))
    (info,), notes = recording.rows("info"), recording.notes("report")
    assert info["lost"] is None and info["samples"] < 0.7 * BUSY_S * FREQUENCY_HZ
    assert "how much of that was lost is unknown" in notes
    assert "unfinished period" not in notes and "timer cannot fire" not in notes

"""Links, processes and disks fail, and every sample is still stored or counted."""

import os
import random
import subprocess
import threading
import time
from contextlib import suppress

import psutil
import pytest

from cardprof.agent.spool.journal import Journal
from cardprof.agent.spool.spool import Spool
from cardprof.common import chunks
from cardprof.proto.raw_pb2 import Chunk, Mapping, Record
from cardprof.results.raw import records_of
from support import needs
from support.product import Recording, assert_three_to_one, wait_for
from support.services import Agent, Daemon, Link, detach, free_port, listed

pytestmark = pytest.mark.slow

FAULTS = 100


@pytest.fixture
def link():
    with Link(free_port()) as link:
        yield link


def agent_behind(link, cardprof, spawn, **settings):
    return Agent(cardprof, spawn, port=link.target_port, through=link.port, **settings)


def keep_segments(spool, kept, done):
    """The agent deletes what the host has acknowledged. A hard link keeps it for comparison."""
    while not done.wait(0.01):
        for segment in spool.glob("*/*.chunks"):
            with suppress(OSError):
                os.link(segment, kept / segment.name)


def test_stored_chunks_equal_spooled_ones_after_many_faults(
    cardprof, spawn, link, compile_c, tmp_path
):
    agent, daemon = agent_behind(link, cardprof, spawn), Daemon(cardprof, spawn)
    (kept := tmp_path / "kept").mkdir()
    threading.Thread(
        target=keep_segments, args=(agent.spool, kept, done := threading.Event())
    ).start()
    script = f"while :; do {compile_c('three_to_one.c')} 200; sleep 0.2; echo $((n += 1)); done"
    try:
        client = cardprof.start(
            "record", "-o", "out", "--card", "card", "-F", 4000, "--", "sh", "-c", script
        )
        first = client.stdout.readline()
        chance = random.Random(4)
        for _ in range(FAULTS):
            time.sleep(chance.uniform(0, 0.4))
            if chance.random() < 0.25:
                daemon.kill()
                daemon.start()
            else:
                link.cut()
        client.terminate()
        out, err = client.communicate()
    finally:
        done.set()
    assert client.returncode == 143, err
    spooled = b"".join(path.read_bytes() for path in sorted(kept.iterdir()))
    assert (tmp_path / "out/raw/0.chunks").read_bytes() == spooled
    lines = (first + out).split()
    assert lines == [str(n + 1) for n in range(len(lines))]
    result = Recording(cardprof, tmp_path / "out")
    assert_three_to_one(result.by())
    assert result.rows("info")[0]["cut_short"] is None


def test_what_a_killed_agent_spooled_still_arrives(cardprof, spawn, link, compile_c, tmp_path):
    agent = agent_behind(link, cardprof, spawn)
    Daemon(cardprof, spawn)
    script = f"sleep 600 & {compile_c('three_to_one.c')} 600000"
    session = detach(cardprof, "-o", "out", "--card", "card", "--", "sh", "-c", script)
    link.is_up = False
    link.cut()
    family = psutil.Process(agent.process.pid).children(recursive=True)
    wait_for(lambda: "waiting for the link" in (listed(cardprof)[session]["activity"] or ""))
    stored = listed(cardprof)[session]["samples"]
    program = next(process for process in family if process.name() == "three_to_one")
    wait_for(lambda: program.cpu_times().user > stored / 1000 + 2)
    agent.kill()
    wait_for(lambda: not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in family))
    agent.start()
    link.is_up = True
    assert "cut short" in cardprof.run("session", "wait", session, status=125).stderr
    result = Recording(cardprof, tmp_path / "out")
    assert result.rows("info")[0]["samples"] > stored + 1000
    assert_three_to_one(result.by(), within=0.06)


def test_what_was_sent_but_not_acknowledged_is_made_durable(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append(os.readlink(f"/proc/self/fd/{file}"))
    )
    spool = Spool(tmp_path, 1 << 20)
    threading.Thread(target=spool.keep_durable).start()
    try:
        spool.append(chunks.pack(Chunk.SAMPLES, b"samples"))
        assert spool.read(0, timeout_s=1)[1] == 1
        wait_for(lambda: any(path.endswith(".chunks") for path in synced))
    finally:
        spool.close()


def test_a_card_that_stays_away_is_given_up(cardprof, spawn, link):
    agent_behind(link, cardprof, spawn)
    Daemon(cardprof, spawn, give_up_after_s=1)
    session = detach(cardprof, "-o", "out", "--card", "card", "--", "sleep", 600)
    link.is_up = False
    link.cut()
    assert "cannot reach the card" in cardprof.run("session", "wait", session, status=125).stderr


NOISY = ("-e", "cpu-clock", "--call-graph", "dwarf", "--")


@pytest.fixture
def noisy(compile_c):
    """Its stack does not compress, so a second of it fills megabytes."""
    return compile_c("""#include <stdio.h>
        #include <signal.h>
        #include <unistd.h>
        #include "spin.h"
        void end(int number) { printf("%f\\n", cpu_ms()); fflush(stdout); _exit(0); }
        int main(void) {
            signal(SIGTERM, end);
            volatile unsigned noise[2048];
            for (unsigned i = 0, x = 1;; i++) noise[i % 2048] = x = x * 1664525 + 1013904223;
        }""")


def assert_gap_is_counted(result, cause):
    (row,) = result.rows("info")
    assert cause in row["cut_short"]
    assert row["lost"] > 0
    assert result.by()["main"] > 0.8
    return row["samples"] + row["lost"]


def test_a_full_spool_stops_the_session_and_counts_the_gap(cardprof, spawn, link, noisy, tmp_path):
    agent = agent_behind(link, cardprof, spawn, spool_limit_mb=12)
    Daemon(cardprof, spawn)
    session = detach(cardprof, "-o", "out", "--card", "card", *NOISY, noisy)
    link.is_up = False
    link.cut()
    wait_for(lambda: not psutil.Process(agent.process.pid).children())
    link.is_up = True
    cardprof.run("session", "wait", session, status=125)
    result = Recording(cardprof, tmp_path / "out")
    assert assert_gap_is_counted(result, "spool") <= result.rows("info")[0]["duration_ns"] / 1e6


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_full_spool_takes_records_until_its_reserve_is_spent(tmp_path, is_writable):
    def fitting(source):
        payload = random.Random(0).randbytes(1000)
        return sum(spool.append(chunks.pack(source, payload)) for _ in range(1000))

    spool = Spool(tmp_path if is_writable else tmp_path / "absent", 800_000)
    samples = fitting(Chunk.SAMPLES)
    assert samples == pytest.approx(700 * is_writable, rel=0.1) and "either" not in spool.full
    records = fitting(Chunk.RECORDS)
    assert records == pytest.approx(100, rel=0.1) and spool.full.count("either") == 1
    assert not spool.append(chunks.pack(Chunk.RECORDS, b""))  # There is only one gap.
    assert spool.append(chunks.pack(Chunk.RECORDS, b"end"), essential=True)
    assert len(chunks.consecutive(spool.read(samples, 0)[0], samples)) == records + 1


def test_records_are_spooled_before_the_samples_that_they_name(tmp_path):
    journal = Journal(spool := Spool(tmp_path, 1 << 20))
    journal.add(mapping := Record(mapping=Mapping(path=b"/program")))
    assert journal.add_samples(chunks.pack(Chunk.SAMPLES, b"samples"))
    first, second = chunks.consecutive(spool.read(0, 0)[0], 0)
    assert (list(records_of(first).records), second.source) == ([mapping], Chunk.SAMPLES)


def test_a_spool_gives_back_every_chunk_across_its_segments(tmp_path):
    payloads = [random.Random(number).randbytes(70_000) for number in range(130)]
    spool, read = Spool(tmp_path, 64 << 20), []
    assert all(spool.append(chunks.pack(Chunk.SAMPLES, payload)) for payload in payloads)
    spool.close()
    assert len(list(tmp_path.iterdir())) > 2
    while batch := spool.read(len(read), 0):
        read += chunks.consecutive(batch[0], len(read))
    assert list(map(chunks.unpack, read)) == payloads


def test_a_full_host_disk_stops_the_session_and_counts_the_gap(cardprof, spawn, noisy, tmp_path):
    needs.root()
    (small := tmp_path / "small").mkdir()
    script = f"mount -t tmpfs -o size=20m none {small}; echo; exec cat"
    holder = spawn(
        ["unshare", "--mount", "sh", "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    holder.stdout.readline()
    output = f"/proc/{holder.pid}/root{small}/out"
    done = cardprof.run("record", "-o", output, *NOISY, noisy, status=125)
    accounted = assert_gap_is_counted(Recording(cardprof, output), "No space left")
    assert accounted == pytest.approx(float(done.stdout), rel=0.1)


def test_a_disk_that_is_full_only_at_a_sync_has_its_gap_counted(cardprof, noisy, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import errno, itertools, os\n"
        "def sync(file, real=os.fdatasync, calls=itertools.count()):\n"
        "    if next(calls):\n"
        "        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))\n"
        "    real(file)\n"
        "os.fdatasync = sync\n"
    )
    cardprof.env["PYTHONPATH"] = str(tmp_path)
    cardprof.prefix = ("sh", "-c", 'exec "$0-py" "$@"')  # Only this entry point heeds PYTHONPATH.
    done = cardprof.run("record", "-o", "out", "-e", "cpu-clock", "--", noisy, status=125)
    (row,) = Recording(cardprof, tmp_path / "out").rows("info")
    assert "No space left" in row["cut_short"]
    assert min(row["samples"], row["lost"]) > 0
    assert row["samples"] + row["lost"] == pytest.approx(float(done.stdout), rel=0.1)


@pytest.mark.parametrize("damage", ["truncate", "flip"])
def test_a_half_written_result_opens_up_to_its_last_whole_chunk(cardprof, compile_c, damage):
    result = cardprof.record("--", compile_c("three_to_one.c"), 1600)
    whole, raw = result.rows("info")[0]["samples"], result.path / "raw/0.chunks"
    data = raw.read_bytes()
    at = len(data) - 5000
    raw.write_bytes(data[:at] + (bytes([data[at] ^ 1]) + data[at:] if damage == "flip" else b""))
    (row,) = result.rows("info")
    assert 0 < row["samples"] < whole
    assert (bool(row["cut_short"]), row["lost"]) == (True, None)
    assert result.by()["heavy"] > 0.5

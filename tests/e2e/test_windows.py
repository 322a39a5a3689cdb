"""A recording that is cut into windows, stored and queried says what it says as a whole."""

import shutil
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import duckdb
import pytest

from cardprof.common import chunks
from cardprof.daemon.windows import carry, maker
from cardprof.daemon.windows.outbox import Outbox
from cardprof.proto.daemon_pb2 import Window
from cardprof.proto.raw_pb2 import Chunk, Records
from cardprof.results.raw import header_of
from support import gpu, gpu_captures, needs, opencl, results, windows
from support.product import Recording
from support.windows import folded, queried


@pytest.fixture(autouse=True)
def short_memory(monkeypatch):
    """So that even these short runs rest on what is carried."""
    monkeypatch.setattr(carry, "_LATENESS_NS", 200_000_000)


def taken(result):
    """The samples by function, without the rows that each side works out in its own way."""
    return result.by(measure="samples") - Counter({"[unsampled]": 10**9})


def through_store(cardprof, whole, window_s=0.25, least=3):
    store = cardprof.folder / "store"
    made = windows.stored(cardprof, whole.path, store, window_s)
    assert [window.number for window in made] == list(range(len(made))) and len(made) >= least
    return queried(cardprof, store)


def test_names_outlast_the_processes_that_mapped_the_code(cardprof, compile_c):
    whole = cardprof.record("--no-utilisation", "--", compile_c("generations.c"))
    result = through_store(cardprof, whole)
    own = "--module", "generations"
    assert folded(result, *own) == folded(whole, *own)
    assert result.by(measure="samples")["in_last"] > 200
    assert taken(result) == taken(whole)
    flags = ("report", "--group-by", "process,thread,line", *own)
    found, expected = (
        {(r["process"], r["thread"], r["tid"], r["line"], r["samples"]) for r in each.rows(*flags)}
        for each in (result, whole)
    )
    assert found == expected
    shutil.rmtree(result.path / "index")  # As after an upgrade.
    (cardprof.folder / "generations").unlink()
    assert result.by(measure="samples")["in_last"] == whole.by(measure="samples")["in_last"]
    assert result.rows("report", "--group-by", "line", "--function", "in_last")[0]["line"]


@pytest.mark.slow
def test_python_frames_kernels_and_device_time_are_whole(cardprof):
    _, variables = opencl.runtime("pocl", cardprof.folder / "pocl")
    whole = cardprof.record(
        "--no-utilisation", "--", sys.executable, opencl.THREE_TO_ONE, env=variables
    )
    result = through_store(cardprof, whole, 1)
    assert folded(result, "--event", "device-time") == folded(whole, "--event", "device-time")
    assert taken(result) == taken(whole)
    by_line = ("report", "--event", "device-time", "--group-by", "user_line")
    assert result.rows(*by_line) == whole.rows(*by_line)
    assert "left out" not in result.notes()
    assert "--event device-time" in result.notes("kernels")
    compared = cardprof.json("diff", whole.path, result.path, "--event", "device-time")["rows"]
    assert compared and not any(row["change"] for row in compared)


@pytest.mark.slow
def test_a_jits_code_keeps_its_name_in_later_windows(cardprof):
    script = (
        "function churn() { let x = 0; for (let i = 0; i < 1e7; i++) x += i % 7; return x }"
        "for (const end = Date.now() + 2000; Date.now() < end; ) churn()"
    )
    whole = cardprof.record("--no-utilisation", "--", needs.tool("node"), "-e", script)
    result = through_store(cardprof, whole, 0.5)
    found, expected = (each.by(measure="samples") for each in (result, whole))
    hottest, count = expected.most_common(1)[0]
    assert "churn" in hottest and found[hottest] == count


@pytest.mark.parametrize("capture", ["llama", "training", "sites", "killed"])
def test_a_gpus_commands_keep_the_stacks_of_earlier_calls(cardprof, capture):
    whole = Recording(cardprof, shutil.copytree(gpu.CAPTURES / capture, cardprof.new_path()))
    spread = cardprof.new_path() / "raw"
    spread.mkdir(parents=True)
    records = gpu_captures.records(whole.path)
    for log in (
        record.trace for record in records if record.trace.data
    ):  # Texts have no time here.
        log.seen_ns = log.seen_ns or next(
            r.trace.seen_ns for r in records if r.trace.pid and r.trace.stream == log.stream
        )
    records.sort(
        key=lambda r: r.trace.seen_ns or r.end.time_ns or r.clocks.monotonic_ns,
    )
    with open(spread / "0.chunks", "wb") as file:
        for number, record in enumerate(records):
            chunk = chunks.pack(Chunk.RECORDS, Records(records=[record]).SerializeToString())
            chunk.number = number
            file.write(chunks.frame(chunk))
    result = through_store(cardprof, Recording(cardprof, spread.parent), 0.1, least=2)
    # Only the whole result keeps the names of the binaries that ran.
    lines = ("report", "--event", "device-time", "--group-by", "function")

    def times(recording):
        rows = [
            row for row in recording.rows(*lines) if row["module"].endswith((".py", "[device]"))
        ]
        return sum((Counter({r["function"]: r["total_period"]}) for r in rows), Counter())

    assert times(result) == times(whole)
    assert ("not seen to finish" in result.notes()) == ("not seen to finish" in whole.notes())
    flags = ("--event", "device-time", "--fail-above", 1)
    verdicts = [cardprof.run("diff", r.path, r.path, *flags, status=None) for r in (result, whole)]
    assert len({"the trace lost" in verdict.stderr for verdict in verdicts}) == 1


def test_a_daemon_may_die_at_any_chunk(cardprof, compile_c):
    whole = cardprof.record("--no-utilisation", "--", compile_c("three_to_one.c"), 1200)
    with open(raw := whole.path / "raw/0.chunks", "rb") as file:
        frames = [frame for _, frame in chunks.read_frames(file)]
    folder, number = cardprof.new_path(), 0
    while number < len(frames):
        with closing(windows.receiver_in(folder, cardprof, 0.25)) as receiver:
            if not (number := receiver.next_number):
                receiver.set_clock(header_of(raw).start_ns)
            receiver.store(b"".join(frames[number : (number := number + 3)]))
            if number >= len(frames):
                receiver.catch_up()
                receiver.finish(lambda _: None)
        last = max(folder.glob("windows/0/segments/*"), key=lambda path: path.stat().st_mtime_ns)
        last.write_bytes(last.read_bytes() + frames[0][:20])
    outbox = Outbox(folder)
    made = [Window.FromString(outbox.read(name)) for name in outbox.names()]
    assert [window.number for window in made] == list(range(len(made))) and len(made) > 3
    assert sum(window.samples for window in made) == taken(whole).total()
    assert not [thread for thread in threading.enumerate() if "_make_all" in thread.name]


def test_the_carry_forgets_processes_that_have_ended(cardprof, monkeypatch):
    sizes, write = [], carry.Carry.write
    monkeypatch.setattr(carry.Carry, "write", lambda c, p: (sizes.append(len(c.data)), write(c, p)))
    # Windows are cut at samples, so each turn also computes for a few sampling periods.
    loop = "for i in $(seq 100); do seq 500000 >/dev/null; sleep 0.02; done"
    whole = cardprof.record("--no-utilisation", "--", "sh", "-c", loop)
    windows.stored(cardprof, whole.path, None, 0.25)
    records = Records(records=gpu_captures.records(whole.path))
    all_bytes = sum(
        r.ByteSize() for r in records.records if r.HasField("mapping") and r.mapping.pid
    )
    assert len(sizes) > 4 and sizes[-1] < all_bytes / 3


def test_losses_are_counted_once_and_the_exports_columns_stay(cardprof, compile_c):
    whole = cardprof.record("--no-utilisation", "--", compile_c("three_to_one.c"), 1000)

    def lose(record):
        if record.HasField("losses"):
            record.losses.samples[0] = 123

    results.rewritten(whole.path, lose)
    result = through_store(cardprof, whole)
    assert result.cards["card"]["lost"] == 123 and "123 samples of " in result.notes("report")
    results.export(whole, "parquet", to=cardprof.folder / "exported")

    def table(folder, name):
        return f"read_parquet('{cardprof.folder / folder}/{name}/*/*/*.parquet')"

    for name in ("samples", "stacks", "sessions"):
        old, new = (
            {row[:2] for row in duckdb.sql(f"DESCRIBE FROM {table(folder, name)}").fetchall()}
            for folder in ("exported", "store")
        )
        assert {column for column in old if column[0] != "session"} < new
    old, new = (
        duckdb.sql(
            "SELECT functions, function, file, line, sum(samples), sum(period) FROM "
            f"{table(folder, 'samples')} JOIN {table(folder, 'stacks')} "
            "USING (card, session, stack) WHERE function != '[unsampled]' GROUP BY ALL ORDER BY ALL"
        ).fetchall()
        for folder in ("exported", "store")
    )
    assert old == new


def test_a_window_that_a_shutdown_interrupts_is_made_later(cardprof, compile_c, monkeypatch):
    def refuse(*_):
        raise RuntimeError("cannot schedule new futures after shutdown")

    whole = cardprof.record("--no-utilisation", "--", compile_c("three_to_one.c"), 200)
    with monkeypatch.context() as patch:
        patch.setattr(ThreadPoolExecutor, "submit", refuse)
        assert not windows.stored(cardprof, whole.path, None, 3600)
    (folder,) = (path.parent for path in cardprof.folder.glob("*/windows"))
    with closing(windows.receiver_in(folder, cardprof, 3600)) as receiver:
        receiver.catch_up()
        receiver.finish(lambda _: None)
    outbox = Outbox(folder)
    made = [Window.FromString(outbox.read(name)) for name in outbox.names()]
    assert sum(window.samples for window in made) == taken(whole).total()


@pytest.mark.parametrize("is_ever_counted", [True, False])
def test_windows_before_the_first_count_of_losses_leave_the_sum_known(
    cardprof, compile_c, monkeypatch, is_ever_counted
):
    """On a slow card, the first count may come later than a window looks ahead."""
    monkeypatch.setattr(maker, "LOOKAHEAD_NS", 0)
    whole = cardprof.record("--no-utilisation", "--", compile_c("three_to_one.c"), 1000)
    if whole.rows("info")[0]["lost"] is None:
        pytest.skip("needs Linux 6.0, which counts losses")
    is_dropped = iter([True])

    def delay(record):
        if record.HasField("losses"):
            record.losses.samples[0] = 123
            if next(is_dropped, not is_ever_counted):
                record.ClearField("losses")

    results.rewritten(whole.path, delay)
    windows.stored(cardprof, whole.path, cardprof.folder / "store", 0.25)
    assert queried(cardprof, "store").cards["card"]["lost"] == (123 if is_ever_counted else None)

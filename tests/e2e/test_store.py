"""What `query`, `resolve`, compaction and retention do with a store."""

import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.common.errors import CardprofError, UsageError
from cardprof.host.search_settings import SearchSettings
from cardprof.store import (
    as_result,
    compaction,
    leases,
    lookups,
    parts,
    query,
    resolving,
    retention,
    schema,
    times,
)
from cardprof.store.place import Place
from support import windows
from support.damage import with_damaged_values
from support.processes import compile_into
from support.product import Cardprof, assert_three_to_one, wait_for
from support.windows import folded, moved, queried

NOON_MS, MINUTE_MS = 1_700_049_600_000, 60_000  # 2023-11-15T12:00:00Z
AWKWARD = "x' OR '1'='1 :key0 $files; DROP TABLE parts --"


@pytest.fixture(scope="module")
def window(tmp_path_factory):
    cardprof = Cardprof(tmp_path_factory.mktemp("window"))
    program = compile_into(cardprof.folder, "three_to_one.c")
    whole = cardprof.record("--no-utilisation", "--", program, 200)
    return max(windows.stored(cardprof, whole.path, None, 3600), key=lambda each: each.samples)


@pytest.fixture
def store(tmp_path, window):
    """Cards 007 and a/b have windows from noon, and the second lacks two and its end."""
    place = Place(str(tmp_path / "a [store]*"))
    for card, build, numbers in (("007", "1", range(6)), ("a/b", AWKWARD, (0, 1, 4, 5))):
        for n in numbers:
            more = {"labels": [("build", build)], "is_last": (card, n) == ("007", 5)}
            parts.put(place, moved(window, card, "s", n, NOON_MS + n * MINUTE_MS, **more))
    return place


def counts(cardprof, store, *flags):
    return {
        card: row["windows"] for card, row in queried(cardprof, store.url, *flags).cards.items()
    }


def test_a_program_is_stored_while_it_runs_and_two_builds_are_compared(cardprof, compile_c):
    flags = ("record", "--store", "store", "--window", 0.5, "--label")
    running = cardprof.start(
        *flags,
        "build=old",
        "--",
        "sh",
        "-c",
        f"{compile_c('three_to_one.c')} 800; echo; read x; exit 3",
        stdin=subprocess.PIPE,
    )
    running.stdout.readline()
    wait_for(lambda: parts.listed(Place(str(cardprof.folder / "store"))))
    assert "is still running" in queried(cardprof, "store").notes()
    assert "Stored " in running.communicate("\n")[1] and running.returncode == 3
    swapped = compile_c("three_to_one.c", "-DHEAVY=light", "-DLIGHT=heavy", name="new/three_to_one")
    own = cardprof.record(*flags[1:], " build = new", "--", swapped, 800)
    old, new = (queried(cardprof, "store", "--label", f"build={b}") for b in ("old", "new"))
    assert_three_to_one(old.by())
    assert folded(own) == folded(new) and "missing:" not in old.notes()
    change = {r["function"]: r["change"] for r in cardprof.json("diff", old.path, new.path)["rows"]}
    assert change["light"] == pytest.approx(0.5, abs=0.1)
    assert not list(cardprof.folder.glob("*.cardprof"))
    for form in ("pprof", "speedscope", "perfetto", "parquet", "html", "archive"):
        old.invoke("export", "--format", form, "-o", cardprof.folder / form)
    for command in ("info", "why", "timeline", "advise", "kernels"):
        old.table(command)
    assert old.rows("annotate", "heavy")


def test_labels_and_times_choose_windows(cardprof, store, window):
    whole = queried(cardprof, store.url)
    assert whole.by("card", measure="samples") == {
        "007": 6 * window.samples,
        "a/b": 4 * window.samples,
    }
    assert whole.by("card", "--time", "0:61", measure="samples")["007"] == 2 * window.samples
    assert counts(cardprof, store, "--label", f"build={AWKWARD}") == {"a/b": 4}
    assert counts(cardprof, store, "--label", "build=1", "--label", "build=2") == {"007": 6}
    assert counts(cardprof, store, "--card", "a/b", "--until", "2023-11-15T12:01:40Z") == {"a/b": 2}
    assert counts(cardprof, store, "--since", "2023-11-15T12:01:40Z") == {"007": 4, "a/b": 2}
    for label in (f"{AWKWARD}=1", "build=", "Build=1"):
        message = cardprof.fails("query", store.url, "--label", label, "-o", "none")
        assert "has windows from 2023-11-15T12:00:00Z to 2023-11-15T12:06:00Z" in message
    assert not (cardprof.folder / "none").exists()


def test_missing_windows_are_listed(cardprof, store):
    whole = queried(cardprof, store.url)
    assert whole.cards["007"]["missing"] == []
    assert [
        (gap["start"], gap["end"], gap["windows"]) for gap in whole.cards["a/b"]["missing"]
    ] == [
        ("2023-11-15T12:02:00Z", "2023-11-15T12:04:00Z", 2),
        ("2023-11-15T12:06:00Z", None, None),
    ]
    assert "a/b: 2 windows from 2023-11-15T12:02:00Z to " in whole.notes("report")
    within = queried(
        cardprof, store.url, "--since", "2023-11-15T12:02:30Z", "--until", "2023-11-15T12:03:45Z"
    )
    assert "a/b: Nothing was recorded: 2 windows from " in within.notes("report")
    assert not queried(cardprof, store.url, "--until", "2023-11-15T12:02Z").cards["a/b"]["gaps"]


def test_half_a_window_does_not_count_and_a_repeated_one_counts_once(cardprof, store, window):
    late = moved(window, "a/b", "s", 2, NOON_MS + 2 * MINUTE_MS, labels=[("build", AWKWARD)])
    part = parts.Part("a/b", "s", 2, 2, late.start_ms, late.end_ms)
    store.write(part.name("samples"), late.tables["samples"])
    assert counts(cardprof, store)["a/b"] == 4
    for _ in range(2):
        parts.put(store, late)
        assert (
            queried(cardprof, store.url).by("card", measure="samples")["a/b"] == 5 * window.samples
        )
        compaction.compact(store, parts.listed(store), 60 * MINUTE_MS)


def test_compaction_changes_no_answer(cardprof, store):
    def joined():
        tables = [f"read_parquet('{cardprof.folder}/a*/{t}/*/*/*.parquet')" for t in parts.TABLES]
        sql = f"SELECT functions, sum(samples) FROM {tables[0]} JOIN {tables[1]}"
        return duckdb.sql(f"{sql} USING (card, session, stack) GROUP BY 1 ORDER BY 1").fetchall()

    before, outside = queried(cardprof, store.url), joined()
    compaction.compact(store, parts.listed(store), 3 * MINUTE_MS)
    assert [part[2:4] for part in sorted(parts.listed(store))] == [(0, 2), (3, 5), (0, 1), (4, 5)]
    after = queried(cardprof, store.url)
    assert (after.cards, folded(after), joined()) == (before.cards, folded(before), outside)
    assert counts(cardprof, store, "--since", "2023-11-15T12:05Z") == {"007": 1, "a/b": 1}


@pytest.mark.parametrize("has_lease", [True, False])
def test_upkeep_does_not_disturb_a_query(store, window, monkeypatch, has_lease):
    def with_upkeep_first(*arguments, read=lookups.stacks):
        compaction.compact(store, parts.listed(store), 60 * MINUTE_MS)
        retention.retain(store, 1 if has_lease else None, None)
        return read(*arguments)

    monkeypatch.setattr(lookups, "stacks", with_upkeep_first)
    if not has_lease:
        monkeypatch.setattr(leases, "is_any_held", lambda _: False)
    answer = query.ask(store, query.Query(), lambda _: None)
    assert sum(answer.sums["samples"].to_pylist()) == 10 * window.samples
    assert len(parts.listed(store)) == (10 if has_lease else 3)


def test_retention_deletes_the_oldest_and_only_windows(cardprof, store, window):
    store.write("samples/notes.txt", b"mine")
    store.write(f"leases/{times.now_ms() - 1}-killed", b"")
    size = sum(sum(store.listed(table).values()) for table in parts.TABLES)
    retention.retain(store, None, size * 0.65 / 2**20)
    result = queried(cardprof, store.url)
    assert {card: row["windows"] for card, row in result.cards.items()} == {"007": 4, "a/b": 2}
    assert "retention removed them" in result.notes()
    parts.put(store, moved(window, "new", start_ms=times.now_ms() - MINUTE_MS))
    retention.retain(store, 1, None)
    assert [part.card for part in parts.listed(store)] == ["new"]
    assert len(store.listed("samples")) == 2 and not store.listed("leases")


def test_resolve_names_old_windows(cardprof, compile_c):
    program = compile_c("three_to_one.c", name="symbols/app")
    subprocess.run(["strip", "-o", cardprof.folder / "app", program], check=True)
    cardprof.run("record", "--store", "store", "--window", 0.3, "--", "./app", 800)
    before = queried(cardprof, "store")
    assert "heavy" not in before.by() and "stripped" in before.rows("why")[0]["reason"]
    table = cardprof.json("resolve", "store", "--search-dir", "symbols")
    assert table["rows"][0]["module"] == "app" and table["rows"][0]["named_samples"] > 700
    assert (
        "0 windows got"
        in cardprof.run("resolve", "store", "--search-dir", "symbols").stdout
        + cardprof.run("resolve", "store").stderr
    )
    before.resolve("--search-dir", "symbols")
    shutil.rmtree(program.parent)
    after = queried(cardprof, "store")
    assert_three_to_one(after.by())
    assert folded(after) == folded(before)
    files = cardprof.folder / "store/samples/*/*/*.parquet"
    sql = f"SELECT sum(samples), min(line) FROM '{files}' WHERE function = 'heavy'"
    ((count, line),) = duckdb.sql(sql).fetchall()
    assert count == after.by(measure="samples")["heavy"] and line


@pytest.mark.parametrize("table", parts.TABLES)
def test_a_damaged_file_is_one_error(cardprof, store, table):
    for name in store.listed(table):
        store.write(name, b"PAR1 not really")
    assert "store" in cardprof.fails("query", store.url, "-o", "result")
    assert not (cardprof.folder / "result").exists()


@pytest.mark.parametrize("table", parts.TABLES)
def test_odd_rows_in_a_sound_file_give_an_answer_or_one_error(tmp_path, window, table):
    refused = Counter()
    for seed in range(12):
        place, quiet = Place(str(tmp_path / f"store-{seed}")), lambda _: None
        for number in range(2):
            parts.put(place, moved(window, number=number, start_ms=NOON_MS + number * MINUTE_MS))
        for name in place.listed(table):
            place.write(name, with_damaged_values(Path(place.path(name)).read_bytes(), seed))
        search, cache = SearchSettings(), tmp_path / "cache"
        with counting(refused, "query"):
            answer = query.ask(place, query.Query(), quiet)
            as_result.write(answer, tmp_path / f"result-{seed}", search, cache, quiet)
        with counting(refused, "resolve"):
            resolving.resolve(place.url, search, cache, quiet)
        with counting(refused, "compact"):
            compaction.compact(place, parts.listed(place), 60 * MINUTE_MS)
    assert 0 < refused["query"] < 12


@pytest.mark.parametrize(
    "step", ["cardprof.store.as_result.Indexer.rebuild", "cardprof.store.resolving.Namer.functions"]
)
def test_a_fault_of_our_own_is_not_blamed_on_the_store(tmp_path, window, monkeypatch, step):
    place, search, cache = Place(str(tmp_path / "store")), SearchSettings(), tmp_path / "cache"
    parts.put(place, moved(window, start_ms=NOON_MS))
    (name,) = place.listed("frames")
    rows = [row | {"reason": "stripped"} for row in place.read(name).to_pylist()]
    place.write(name, schema.as_file(schema.table_of_rows("frames", rows)))
    monkeypatch.setattr(step, lambda *_: {}["fault"])
    with pytest.raises(KeyError, match="fault"):
        answer = query.ask(place, query.Query(), print)
        as_result.write(answer, tmp_path / "result", search, cache, print)
        resolving.resolve(place.url, search, cache, print)


@contextmanager
def counting(refused, step):
    try:
        yield
    except CardprofError:
        refused[step] += 1


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (("--window", 5), "need --store"),
        (("--store", "s3://key:secret@bucket"), "has no credentials"),
        (("--store", "gs://bucket"), "a folder, or s3://"),
        (("--store", "/proc/nowhere"), "cannot write to the store"),
        (("--store", "s", "--window", 0), "--window takes"),
        (("--store", "s", "--label", "a"), "KEY=VALUE"),
        (("--store", "s", "--label", "a=1", "--label", "a=2"), "two values"),
        (("--store", "s", "--waits"), "leave out --waits"),
    ],
)
def test_wrong_flags_are_refused_before_the_program_runs(cardprof, flags, phrase):
    message = cardprof.fails("record", *flags, "--", "touch", "ran", status=125)
    assert phrase in message and "secret@" not in message
    assert not (cardprof.folder / "ran").exists()


def test_times_are_read_as_people_type_them():
    for typed in (
        "2023-11-15T12:00Z",
        " 2023-11-15 13:00:00+01:00",
        "2023-11-15t12:00 utc",
        "1700049600",
    ):
        assert times.parsed_ms("--since", typed) == NOON_MS
    for typed in ("2h", "120 min", "2 Hours ago", "-7200s"):
        assert times.parsed_ms("--since", typed) / 1000 == pytest.approx(time.time() - 7200, abs=60)


@given(st.text(), st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1), timezones=st.just(UTC)))
def test_any_text_is_a_time_or_one_error(text, moment):
    try:
        assert 0 <= times.parsed_ms("--since", text) <= times.LATEST_MS
    except UsageError as error:
        assert "--since takes" in str(error)
    time_ms = int(moment.timestamp()) * 1000
    assert times.parsed_ms("--since", times.spelt(time_ms)) == time_ms


@given(st.text(min_size=1), st.text(min_size=1), st.integers(0, 10**9 - 1))
def test_a_parts_name_says_what_it_is(card, session, number):
    part = parts.Part(card, session, number, number, NOON_MS, NOON_MS + 1)
    assert parts.Part.named(name := part.name("frames")) == part and name.count("/") == 3


@pytest.mark.spark
def test_spark_gives_the_same_rows(cardprof, store, monkeypatch):
    pytest.importorskip("pyspark.sql", reason="needs `pip install pyspark`, and Java 17")
    options = "--master local[1] --conf spark.ui.enabled=false pyspark-shell"
    cardprof.env |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_SUBMIT_ARGS": options}
    compaction.compact(store, parts.listed(store), 3 * MINUTE_MS)
    for flags in ((), ("--label", f"build={AWKWARD}", "--since", "2023-11-15T12:01Z")):
        one, other = (
            queried(cardprof, store.url, *flags, "--engine", e) for e in ("duckdb", "spark")
        )
        assert one.cards == other.cards
        for raw in one.path.glob("raw/*"):
            assert raw.read_bytes() == (other.path / "raw" / raw.name).read_bytes()


def test_a_comparison_that_lacks_windows_cannot_pass(cardprof, store):
    def verdict(before, after, *flags, status=1):
        paths = (queried(cardprof, store.url, *each).path for each in (before, after))
        return cardprof.run("diff", *paths, "--fail-above", 5, *flags, status=status).stderr

    whole, early = ("--card", "007"), ("--until", "2023-11-15T12:02Z")
    verdict(whole, ("--card", "a/b", *early), status=0)
    assert "windows stop before its end" in verdict(whole, ("--card", "a/b"))
    until_end = ("--card", "a/b", "--until", "2023-11-15T12:06Z")
    assert "windows are missing for 33.3% of the time" in verdict(whole, until_end)
    assert "cover different times, 360.00 s and 120.00 s" in verdict(
        whole, (*whole, *early), "--absolute"
    )
    verdict(whole, whole, "--absolute", status=0)


def test_a_stored_run_that_failed_cannot_pass(cardprof, compile_c):
    script = f"{compile_c('three_to_one.c')} 200; exit $0"
    good, bad = (
        cardprof.record("--store", "store", "--", "sh", "-c", script, status, status=status)
        for status in (0, 3)
    )
    assert "The program exited with status 3." in bad.notes()
    said = cardprof.run("diff", good.path, bad.path, "--fail-above", 50, status=1).stderr
    assert "cannot pass --fail-above: the program exited with status 3" in said


def test_short_threads_have_their_share_in_a_store(cardprof, compile_c):
    flags = ("-e", "cpu-clock", "--store", "store", "--window", 0.5)
    result = cardprof.record(*flags, "--", compile_c("short_lives.c"), "threads")
    shares = result.by()
    assert shares["[unsampled]"] > 0.3 and 0.15 < shares["lasting"] < 0.3, shares.most_common(5)
    assert result.by("thread", "--function", "[unsampled]")["worker"] > 0.9
    assert "ended before their next sample" in result.rows("why")[0]["reason"]
    assert "is [unsampled]: time that threads" in result.notes("report")

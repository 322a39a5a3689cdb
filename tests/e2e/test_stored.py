"""Files that an earlier cardprof wrote must open for good. Never change those in stored/.

A new format gets a folder of its own there. In stored/1, the result is of `jit jitdump` and
`itt_client annotations` from programs/, and the spool is what an agent kept of `jit ijit`.
stored/1-named is of a stripped `three_to_one` and `jit map private`, with its index of version 8.
Only that index has their names and lines, which came from search directories that are gone.
"""

import json
import shutil
from types import SimpleNamespace

import pytest

from cardprof.agent import settings as agent
from cardprof.agent.launch.limits import Limits
from cardprof.agent.service import AgentService
from cardprof.host.home import Home
from cardprof.host.search_settings import FirmwareImage, SearchDir
from cardprof.host.settings import Retention, Settings
from cardprof.proto.agent_pb2 import ReadRequest
from cardprof.results.folder import FORMAT
from support import needs, results
from support.product import Recording, assert_three_to_one


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(needs.ROOT / "tests/stored/1", tmp_path / "stored")


def test_the_present_format_has_its_example():
    assert (needs.ROOT / f"tests/stored/{FORMAT}/result/result.json").exists()


def test_a_result_opens(stored, cardprof):
    result = Recording(cardprof, stored / "result")
    manifest = json.loads((result.path / "result.json").read_text())
    sampled, counted = result.rows("info")
    assert (sampled["event"], sampled["lost"], sampled["cut_short"]) == ("cpu-clock:u", 0, None)
    assert sampled["samples"] == manifest["samples"] == result.by(measure="samples").total()
    assert counted["event"] == "page-faults" and counted["count"] > 100
    assert_three_to_one(result.by("function", "--module", "[Dynamic]"), least=1)
    assert_three_to_one(result.by("task", "--process", "itt_client"))
    assert result.rows("why")[0]["module"] == "itt_client"
    assert any(row["busy_cores"] for row in result.rows("timeline"))


@pytest.fixture
def named(tmp_path):
    return shutil.copytree(needs.ROOT / "tests/stored/1-named/result", tmp_path / "named")


def assert_old_names(result):
    rows = result.rows("report", "--group-by", "function,line")[:4]
    assert [(row["module"], row["function"], row["line"], row["samples"]) for row in rows] == [
        ("[Dynamic]", "heavy", None, 148),
        ("three_to_one", "heavy", 11, 72),
        ("[Dynamic]", "light", None, 49),
        ("three_to_one", "light", 12, 25),
    ]


def test_names_that_only_an_old_index_has_are_kept(named, cardprof):
    assert_old_names(result := Recording(cardprof, named))
    shutil.rmtree(named / "index")
    result.resolve()
    assert_old_names(result)
    result.resolve("--reset-search-dirs")
    assert "heavy" not in result.by()


def test_an_old_archive_keeps_its_names_and_passes_them_on(named, cardprof, tmp_path):
    old = Recording(cardprof, shutil.make_archive(tmp_path / "old", "zip", named))
    assert_old_names(old)
    assert_old_names(Recording(cardprof, results.export(old, "archive")))


def test_an_old_result_keeps_its_names_where_nothing_can_be_written(named, cardprof):
    (named / "found").touch()  # Unlike a mode, this also stops root.
    before = (named / "index/0/names").read_bytes()
    for _ in range(2):
        assert_old_names(Recording(cardprof, named))
    assert (named / "index/0/names").read_bytes() == before


def test_a_spool_is_delivered_by_the_next_agent(stored, cardprof):
    settings = agent.Settings(spool=str(stored / "spool"))
    service = AgentService(settings, settings.surroundings(Limits(1024, 0)))
    frames = service.Read(ReadRequest(session="stored"), SimpleNamespace(is_active=lambda: True))
    (stored / "result/raw/0.chunks").write_bytes(b"".join(part.data for part in frames))
    result = Recording(cardprof, stored / "result")
    assert result.rows("info")[0]["cut_short"] is None
    assert_three_to_one(result.by())


def test_the_configurations_keep_their_meaning(stored, monkeypatch):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    host, symbols = Settings.read(Home(*[stored] * 4)), str(stored / "symbols")
    assert host.search.dirs == tuple(SearchDir(symbols, k) for k in ("firmware", "runtime", None))
    assert host.search.firmware == (
        FirmwareImage(str(stored / "dsp.elf"), 0x80000000, 0x80040000, 0x1000),
        FirmwareImage(str(stored / "boot.nm"), 0x1000, 0x2000),
    )
    assert host.search.debuginfod == ("https://debuginfod.example.org",)
    assert host == Settings(host.search, "127.0.0.1:50052", "cardprof", 16, 120, Retention(30, 500))
    assert agent.Settings.read(stored / "agent.yaml") == agent.Settings(
        listen="127.0.0.1:50051",
        credentials=str(stored / "keys"),
        spool=str(stored / "spool"),
        spool_limit_mb=64,
        max_sessions=2,
        run_as="cardprof-run",
        directory="/srv",
        allow_attach=True,
        allow_all=False,
    )


def test_a_newer_format_is_refused_by_name_and_left_alone(stored, cardprof):
    (stored / "result/result.json").write_text(json.dumps({"format": FORMAT + 1, "cards": {}}))
    before = sorted(stored.rglob("*"))
    message = cardprof.fails("resolve", stored / "result")
    assert f"result format {FORMAT + 1}, and this cardprof reads up to {FORMAT}" in message
    assert sorted(stored.rglob("*")) == before

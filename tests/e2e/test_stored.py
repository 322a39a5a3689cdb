"""Files that an earlier cardprof wrote must open for good. Never change those in stored/.

A new format gets a folder of its own there. In stored/1, the result is of `jit jitdump` and
`itt_client annotations` from programs/, and the spool is what an agent kept of `jit ijit`.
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
from support import needs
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

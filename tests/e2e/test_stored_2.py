"""Results of format 2 must open for good. Never change what is in stored/2.

- `result` is of a Python script that computes in `heavy`, sleeps in `rest`, and then becomes
  `stacks deep tableless interrupted` from programs/. It was recorded with --waits.
- `job` has two ranks of programs/three_to_one.c, and `store` has two windows of it.
- `launch` saved a launch of `scale`, which doubles 64 floats.
- `sweep` has the verdicts on two trials of such a kernel, of which the second is wrong.
- `merged` and `query` are what `merge` made of the job, and `query` of the store.
- `parquet` is an export of the job and the launch. stored/1-exported is 0.1.0's of its result.
- `archive.zip` is of a program `tiny`, with 63 samples in `heavy` and 21 in `light`. `spool` is its
  stream, and `daemon` is the state of a daemon that died while it cut that into windows.
- `isolated` is of a busy `python -I`, whose stacks have no Python frames.
- `gpu-kernels` is the scene `measured`, on a GPU.
"""

import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import duckdb
import pytest

from cardprof.agent import settings as agent
from cardprof.agent.launch.limits import Limits
from cardprof.agent.service import AgentService
from cardprof.common import chunks
from cardprof.daemon.sessions.claims import Claims, Terms
from cardprof.daemon.windows.maker import Maker
from cardprof.daemon.windows.outbox import Outbox
from cardprof.daemon.windows.receiver import WindowReceiver
from cardprof.daemon.windows.terms import WindowTerms
from cardprof.host.home import Home
from cardprof.host.settings import Settings
from cardprof.host.store_settings import StoreSettings
from cardprof.proto.agent_pb2 import ReadRequest
from cardprof.proto.daemon_pb2 import Window
from cardprof.results.folder import ResultFolder
from cardprof.store import parts
from cardprof.store.place import Place
from cardprof.workbench import settings as sweep
from support import needs, results
from support.product import Recording, assert_three_to_one
from support.windows import queried

FOLDER = needs.ROOT / "tests/stored/2"


@pytest.fixture
def stored(cardprof, tmp_path):
    return lambda name: Recording(cardprof, shutil.copytree(FOLDER / name, tmp_path / name))


def test_sparse_stacks_python_frames_and_waits_open_without_the_binaries(stored):
    result = stored("result")
    row = result.rows("info")[0]
    assert (row["call_graph"], row["lost"]) == ("sparse", 0)
    totals = result.by(measure="total_share")
    assert totals["_start"] > 0.95
    assert min(totals[name] for name in ("heavy", "deep", "tableless", "interrupted")) > 0.1
    assert result.by("function", "--event", "wall-time", measure="total_share")["rest"] > 0.03


def test_stacks_without_python_frames_are_marked_without_the_binaries(stored):
    totals = stored("isolated").by(measure="total_share")
    assert totals["[unknown Python frames]"] == totals["_PyEval_EvalFrameDefault"] > 0.5


@pytest.mark.parametrize("name", ["job", "merged"])
def test_a_job_has_its_ranks(stored, name):
    job = stored(name)
    assert job.by("rank").keys() == {0, 1}
    assert_three_to_one(job.by())


def test_a_store_answers_a_query_by_label(stored, cardprof):
    path = cardprof.new_path()
    cardprof.run("query", stored("store").path, "--label", "build=1", "-o", path)
    assert_three_to_one(Recording(cardprof, path).by())


def test_a_querys_result_has_its_sums_and_their_stacks(stored):
    result = stored("query")
    assert result.by(measure="samples").total() == 78
    assert_three_to_one(result.by())
    assert result.by(measure="total_share")["main"] > 0.95


def assert_is_of_tiny(result):
    assert result.by(measure="samples") == {"heavy": 63, "light": 21, "_start": 0}
    assert [(row["lost"], row["cut_short"]) for row in result.rows("info")] == [(0, None)]


def test_an_archive_has_its_names_code_and_source(cardprof, tmp_path):
    shutil.unpack_archive(FOLDER / "archive.zip", tmp_path / "bare")
    shutil.rmtree(tmp_path / "bare/index")
    for path in (FOLDER / "archive.zip", tmp_path / "bare"):
        assert_is_of_tiny(result := Recording(cardprof, path))
        hottest = max(result.rows("annotate", "heavy"), key=lambda row: row["samples"])
        assert hottest["bytes"] and "void heavy(void)" in hottest["source"]


def test_a_spool_is_delivered_by_the_next_agent(stored, cardprof, tmp_path):
    settings = agent.Settings(spool=str(stored("spool").path))
    service = AgentService(settings, settings.surroundings(Limits(1024, 0)))
    frames = service.Read(ReadRequest(session="stored"), SimpleNamespace(is_active=lambda: True))
    shutil.unpack_archive(FOLDER / "archive.zip", result := tmp_path / "result")
    shutil.rmtree(result / "index")
    (result / "raw/0.chunks").write_bytes(b"".join(part.data for part in frames))
    assert_is_of_tiny(Recording(cardprof, result))


def test_the_next_daemon_goes_on_with_a_sessions_windows(stored, cardprof, tmp_path):
    state = stored("daemon").path
    (claim,) = Claims(state).take_unowned()
    claim.close()
    assert claim.terms == Terms(b"/var/lib/cardprof/results/stored", ["example"], [], True)
    folder = state / "results/stored"
    maker = Maker(ResultFolder.open(folder), 0, WindowTerms.of(folder), tmp_path, lambda: None)
    with closing(WindowReceiver(maker)) as receiver:
        with (FOLDER / "spool/stored.spool/000000000000.chunks").open("rb") as file:
            frames = [frame for _, frame in chunks.read_frames(file)]
        assert 0 < receiver.next_number < len(frames)
        receiver.catch_up()
        receiver.store(b"".join(frames[receiver.next_number :]))
        receiver.finish(lambda _: None)
    for name in (outbox := Outbox(folder)).names():
        parts.put(Place(str(tmp_path / "store")), Window.FromString(outbox.read(name)))
    result = queried(cardprof, "store", "--label", "build=1")
    assert [(row["samples"], row["gaps"]) for row in result.cards.values()] == [(84, 0)]
    assert result.by("module") == {"tiny": 1}


def test_one_query_reads_the_exports_of_all_releases(stored, cardprof):
    fleet = stored("parquet").path
    shutil.copytree(FOLDER.with_name("1-exported") / "parquet", fleet, dirs_exist_ok=True)
    results.export(stored("query"), "parquet", to=fleet)

    def answer(sql, options=""):
        names = ("sessions", "samples", "stacks", "commands", "calls")
        tables = {name: f"read_parquet('{fleet}/{name}/*/*/*.parquet'{options})" for name in names}
        return duckdb.sql(sql.format(**tables)).fetchall()

    assert answer("SELECT sum(samples) FROM {sessions}") == [(279 + 158 + 11 + 78,)]
    assert answer(
        "SELECT sum(samples) FROM {samples} JOIN {stacks} USING (card, session, stack) "
        "WHERE function = functions[-1]"
    ) == [(279 + 158 + 11 + 78,)]
    assert answer("SELECT name FROM {commands} WHERE purpose = 'kernel'") == [("scale",)]
    assert ("clEnqueueNDRangeKernel",) in answer("SELECT name FROM {calls}")
    by_rank = "SELECT sum(samples) FROM {samples} WHERE rank = 1"
    assert answer(by_rank, ", union_by_name = true") == [(79,)]


def test_the_configuration_keeps_its_meaning():
    settings = Settings.read(Home(*[FOLDER] * 4))
    assert settings.metrics == "127.0.0.1:9100"
    assert settings.store == StoreSettings(
        url="s3://profiles/fleet",
        cards=["card0", "card1"],
        cgroup="/system.slice",
        labels={"cluster": "east"},
        window_s=30,
        frequency_hz=49,
        trace=False,
        max_age_days=30,
        max_size_mb=500,
        compact_minutes=10,
    )


def test_a_sweeps_file_keeps_its_meaning(monkeypatch):
    monkeypatch.chdir(FOLDER)
    assert sweep.read(Path("sweep.yaml")) == sweep.Settings(
        files=(Path("one.cl"), Path("two.cl")),
        kernels=("scale",),
        source=Path("edited.cl"),
        arguments=("data=float:input.npy", "n=64,128"),
        defines=("TILE=8,16",),
        expected=("data=output.npy",),
        global_sizes=("n",),
        local_sizes=("TILE", "auto"),
        shared="4*TILE",
        conditions=("TILE <= n",),
        include_dirs=(Path("headers"),),
        options=("-cl-mad-enable",),
        device="cpu",
        budget_s=60,
        timeout_s=5,
        precision=3,
        tolerance=0.001,
    )


def test_measured_launches_have_their_counters(stored):
    rows = stored("gpu-kernels").rows("kernels", "--roofline")
    (copy,) = (row for row in rows if row["name"].startswith("copy"))
    assert copy["bound"] == "memory"


def test_a_sweep_has_its_verdicts(stored):
    rows = stored("sweep").rows("kernels", "--trials")
    assert [(row["defines"], row["status"]) for row in rows] == [
        ({"WRONG": "0"}, "ok"),
        ({"WRONG": "1"}, "wrong"),
    ]


def test_a_launch_has_its_stack_and_its_allocation(stored):
    launch = stored("launch")
    (row,) = launch.rows("kernels", "--group-by", "kernel,function")
    assert (row["name"], row["count"], row["function"]) == ("scale", 1, "main")
    assert [row["bytes"] for row in launch.rows("kernels", "--memory")] == [256]


@pytest.mark.runtimes
def test_a_saved_launch_runs_again_and_gives_its_output(stored, cardprof):
    needs.opencl()
    (row,) = cardprof.json("sweep", stored("launch").path, "scale")["rows"]
    assert row["status"] == "ok" and row["checked_against"]

"""`record --save-launch` keeps one launch whole, and `sweep` starts from it."""

import shutil
import subprocess
import zipfile

import pytest

from cardprof.results import raw
from support import needs
from support.opencl import runtime
from support.services import Agent, Daemon
from support.sweeps import statuses, swept

SECRET = b"AAAAsecretAA"


@pytest.fixture
def program(cardprof, compile_c):
    needs.opencl()
    (cardprof.folder / "headers").mkdir()
    (cardprof.folder / "headers/weights.h").write_text("#define WEIGHT 0.3f\n")
    return compile_c("opencl_saved.c", "-lOpenCL")


def has_secret(chunks):
    return any(True for _ in raw.records_with(chunks, SECRET))


def test_trials_are_checked_against_what_the_launch_really_gave(cardprof, program):
    alone = subprocess.check_output(program, cwd=cardprof.folder, text=True)
    result = cardprof.record("-q", "--save-launch", "bl*:2", "--", program)
    assert result.process.stdout == alone
    assert result.rows("kernels")[0]["count"] == 3
    assert "A launch of blend was saved with 32.77 kB" in result.notes()
    shutil.rmtree(cardprof.folder / "headers")

    rows, _ = swept(cardprof, result.path, "blend", "--local=16,64", "-DSCALE=3,4")
    assert statuses(rows) == ["ok", "ok", "wrong", "wrong"] and rows[1]["global_size"] == [4032]
    assert {row["checked_against"] for row in rows.values()} == {"the saved launch"}
    assert "4,032 of the 4,096 values in sum differ, and sum[64]" in rows[3]["reason"]
    rows, _ = swept(cardprof, result.path, "blend", "--arg=step=float:2,3")
    assert [rows[n]["checked_against"] for n in (1, 2)] == ["the saved launch", None]

    cardprof.run("sweep", result.path, "blend", "--copy-source", "edited.cl")
    edited = cardprof.folder / "edited.cl"
    edited.write_text(edited.read_text().replace("in[i] * WEIGHT", "in[i] / (1 / WEIGHT) * TIMES"))
    rows, _ = swept(cardprof, result.path, "blend", "--source", edited, "-DTIMES=2,1")
    assert statuses(rows) == ["wrong", "ok"]
    assert "has a launch of blend" in cardprof.fails("sweep", result.path, "other")


def test_buffers_are_kept_and_archived_only_on_request(cardprof, program):
    plain = cardprof.record("--", program)
    assert not has_secret(plain.path / "raw/0.chunks")
    assert "record with --save-launch" in cardprof.fails("sweep", plain.path, "blend")
    result = cardprof.record("--save-launch", "blend", "--", program)
    for name, flags in {"without": (), "with": ("--with-buffers",)}.items():
        cardprof.run("export", result.path, "--format=archive", "-o", f"{name}.zip", *flags)
        with zipfile.ZipFile(cardprof.folder / f"{name}.zip") as archive:
            derived = [n for n in archive.namelist() if not n.startswith(("raw/", "attached/"))]
            assert not any(SECRET in archive.read(each) for each in derived)
            chunks = archive.extract("raw/0.chunks", cardprof.folder / name)
        assert has_secret(cardprof.folder / chunks) == bool(flags)
        assert cardprof.json("kernels", f"{name}.zip")["rows"][0]["count"] == 3
    assert "--with-buffers" in cardprof.fails("sweep", "without.zip", "blend")
    assert statuses(swept(cardprof, "with.zip", "blend")[0]) == ["ok"]


@pytest.mark.parametrize(
    "name, how, words",
    [("blend", "gated", "may wait for a user event"), ("blend:4", "", "launched 4 times")],
)
def test_a_launch_that_is_not_saved_has_a_reason(cardprof, program, name, how, words):
    result = cardprof.record("--save-launch", name, "--", program, how)
    assert words in result.notes() and words in result.process.stderr
    assert "has no saved launch" in cardprof.fails("sweep", result.path, "blend")


@pytest.mark.parametrize("how", ["twice", "equal", "adjacent"])
def test_arguments_share_their_memory_as_they_did_in_the_launch(cardprof, compile_c, how):
    needs.opencl()
    program = compile_c("opencl_shared_buffers.c", "-lOpenCL")
    result = cardprof.record("--save-launch", "echo", "--", program, how)
    rows, _ = swept(cardprof, result.path, "echo")
    assert (rows[1]["status"], rows[1]["checked_against"]) == ("ok", "the saved launch")


@pytest.mark.parametrize("how", ["overlapping", "parent", "host"])
def test_a_launch_whose_buffers_overlap_is_refused(cardprof, compile_c, how):
    needs.opencl()
    program = compile_c("opencl_shared_buffers.c", "-lOpenCL")
    result = cardprof.record("--save-launch", "echo", "--", program, how)
    assert "two of its buffers overlap" in result.notes()
    assert "has no saved launch" in cardprof.fails("sweep", result.path, "echo")


@pytest.mark.slow
def test_a_launch_comes_from_a_card_through_a_daemon(cardprof, spawn, program):
    agent, _ = Agent(cardprof, spawn), Daemon(cardprof, spawn)
    sent = ("--card", agent.name, "--send", "headers")
    result = cardprof.record(*sent, "--save-launch", "blend", "--", program)
    assert statuses(swept(cardprof, result.path, "blend", "--card", agent.name)[0]) == ["ok"]


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["pocl", "intel"])
def test_a_launch_of_clblast_gives_the_same_again(cardprof, tmp_path, name):
    variables = runtime(name, tmp_path)[1]
    words = (needs.tool("clblast_tuner_xdot"), "-n", 4096, "-runs", 1)
    result = cardprof.record("--save-launch", "Xdot", "--", *words, env=variables)
    rows, _ = swept(cardprof, result.path, "Xdot", env=variables)
    assert (rows[1]["status"], rows[1]["checked_against"]) == ("ok", "the saved launch")

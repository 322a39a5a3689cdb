"""The ranks of a job give one result, in which a straggler and a dead rank are named."""

import json
import shutil
import subprocess
import sys

import pytest

from cardprof.analysis.profile.categories import category_of
from cardprof.symbols.model import DEVICE, Function
from support import needs
from support.launchers import Launchers
from support.product import Recording, wait_for
from support.results import export, rewritten


@pytest.fixture
def launchers(cardprof, spawn):
    return Launchers(cardprof, spawn)


@pytest.fixture
def program(cardprof, compile_c):
    def built(launcher):
        if launcher not in ("openmpi", "mpich"):
            return compile_c("ranks.c")
        path, compiler = cardprof.folder / "ranks", needs.tool(f"mpicc.{launcher}")
        subprocess.run(
            [compiler, "-O1", "-g", "-DWITH_MPI", needs.PROGRAMS / "ranks.c", "-o", path],
            check=True,
        )
        return path

    return built


def as_rank(rank, size=3, job="a"):
    """The variables that torchrun gives."""
    place = {"RANK": rank, "LOCAL_RANK": 0, "WORLD_SIZE": size, "TORCHELASTIC_RUN_ID": job}
    return {name: str(value) for name, value in place.items()}


def stragglers(result):
    return [row for row in result.rows("advise") if row["rule"] == "straggler"]


def assert_rank_1_has_the_extra_work(result):
    rows = {row["function"]: row for row in result.rows("report", "--imbalance")}
    extra, shared = rows["extra_work"], rows["shared_work"]
    assert next(iter(rows.values()))["excess"] >= extra["excess"] > 0
    assert (extra["slowest_rank"], extra["min"], extra["imbalance"]) == (1, 0, pytest.approx(3))
    assert extra["max"] == pytest.approx(1e9, rel=0.25)
    assert 1.5e8 < shared["min"] <= shared["mean"] <= shared["max"] < 3.5e8


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["openmpi", "mpich", "torchrun", "slurm"])
def test_each_launchers_ranks_give_one_result_that_no_other_job_joins(
    cardprof, launchers, program, name
):
    command = program(name)
    done = launchers.record(name, "-o", "r", "--", command, "work")
    assert done.returncode == 0 and "For more, run `cardprof report r`" in done.stderr, done.stderr
    result = Recording(cardprof, cardprof.folder / "r")
    before = [(row["card"], row["samples"]) for row in result.rows("info")]
    assert [card for card, _ in before] == ["rank0", "rank1", "rank2"]
    assert_rank_1_has_the_extra_work(result)
    assert set(result.by("rank", "--rank", 2)) == {2}
    if name in ("openmpi", "mpich"):
        (row,) = stragglers(result)
        assert (row["rank"], row["function"], row["card"]) == (1, "extra_work", "rank1")
        categories = result.by("category", "--module", "libmpi*")
        assert set(+categories) <= {"communication", "spinning"} and "communication" in categories

    # Its rank 1 finds no other in the folder, and must still see that the job is another.
    shutil.rmtree(result.path / "ranks/1")
    (result.path / "ranks/1.claim").unlink()
    again = launchers.record(name, "-o", "r", "--", command, "even")
    assert again.returncode and "is never overwritten" in again.stderr
    assert [(row["card"], row["samples"]) for row in result.rows("info")] == before[::2]
    assert "has nothing of rank 1" in result.notes()


@pytest.mark.runtimes
@pytest.mark.parametrize("name", ["openmpi", "mpich"])
def test_a_rank_that_dies_is_named_and_the_others_keep_their_data(
    cardprof, launchers, program, name
):
    assert launchers.record(name, "-o", "r", "--", program(name), "die").returncode
    result = Recording(cardprof, cardprof.folder / "r")
    assert "rank1: The program was killed by signal 9" in result.notes("report")
    samples = result.by("rank", "--function", "shared_work", measure="samples")
    assert all(120 < samples[rank] < 200 for rank in range(3)), samples  # 16 rounds of 10 ms.


@pytest.mark.runtimes
def test_a_launcher_under_record_has_ranks_too(cardprof, launchers, program):
    words = ("--", *launchers.command("openmpi"), program("openmpi"))
    result = cardprof.record(*words, "work")
    assert_rank_1_has_the_extra_work(result)
    assert [(row["rank"], row["function"]) for row in stragglers(result)] == [(1, "extra_work")]
    (row,) = stragglers(cardprof.record(*words, "sleep"))
    assert row["rank"] == 1 and "idle itself" in row["evidence"] and "--waits" in row["advice"]
    assert "Rank 1 ended first" in cardprof.record(*words, "die", status=None).notes()


@pytest.mark.runtimes
@pytest.mark.alone  # Ranks that lack a core do wait for each other.
def test_even_ranks_have_no_straggler(cardprof, launchers, program):
    """A busy machine can hold one up all the same, and their own clocks must then agree."""
    words = (*launchers.command("mpich", ranks=2), program("mpich"), "even")
    result = cardprof.record("--", *words)
    times = [list(map(float, line.split())) for line in result.process.stdout.splitlines()]
    first, second = (1 - worked / lived for worked, lived in times)
    assert not stragglers(result) or abs(first - second) > 0.05


@pytest.mark.runtimes
@pytest.mark.alone
def test_a_rank_that_only_lacks_a_core_is_not_told_to_work_less(
    cardprof, launchers, program, spawn
):
    for _ in range(3):  # Linux may share a core by sessions, so each has its own.
        spawn(["taskset", "-c", "1", "sh", "-c", "while :; do :; done"], start_new_session=True)
    bound = ("sh", "-c", 'exec taskset -c $PMI_RANK "$@"', "sh")
    words = (*launchers.command("mpich", ranks=2), *bound, program("mpich"))
    (row,) = stragglers(cardprof.record("--", *words, "even"))
    assert row["rank"] == 1 and "lacks a core" in row["advice"], row


@pytest.mark.runtimes
def test_a_straggler_is_found_where_ranks_wait_by_blocking(cardprof, launchers):
    python = needs.fetched("itt-clients") / "bin/python"
    script = needs.PROGRAMS / "python/gloo_ranks.py"
    done = launchers.record("torchrun", "-o", "r", "--", python, script, ranks=2)
    assert done.returncode == 0, done.stderr
    result = Recording(cardprof, cardprof.folder / "r")
    (row,) = stragglers(result)
    assert (row["rank"], row["function"]) == (1, "spin") and row["file"] == str(script)
    assert result.by("category", measure="total_share")["communication"] > 0


def test_nccls_kernels_are_communication():
    kernel = Function(
        "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)", DEVICE, is_kernel=True
    )
    assert category_of(kernel) == category_of(Function("f", "libnccl.so.2")) == "communication"


def test_a_rank_that_still_runs_or_was_killed_spoils_nothing(cardprof, compile_c):
    program, result = compile_c("ranks.c"), Recording(cardprof, cardprof.folder / "r000.cardprof")
    late = cardprof.start(
        "record", "--", "sh", "-c", f"{program} even; touch up; sleep 60", env=as_rank(1)
    )
    wait_for((cardprof.folder / "up").exists)
    assert "For more" not in cardprof.run("record", "--", program, "even", env=as_rank(0)).stderr
    assert set(result.by("rank")) == {0}
    assert "rank 1 is left out" in result.notes() and "nothing of rank 2" in result.notes()
    assert "still being recorded" in cardprof.fails("merge", result.path, "-o", "m")
    late.kill()
    late.communicate()
    assert "rank1: The session was cut short" in result.notes()

    for rank, job, name in ((0, "a", "r001"), (2, "b", "r002")):
        cardprof.run("record", "--", "true", env=as_rank(rank, job=job))
        assert (cardprof.folder / f"{name}.cardprof/ranks/{rank}").is_dir()
    cardprof.run("record", "-o", "none", "--", "./missing", env=as_rank(0), status=127)
    assert not (cardprof.folder / "none").exists()


def test_merged_results_have_what_their_parts_had(cardprof, compile_c):
    program = compile_c("ranks.c")
    parts = [cardprof.record("--", program, "work", env=as_rank(rank)) for rank in range(3)]
    inputs = [parts[0].path, export(parts[1], "archive"), parts[2].path]
    said = cardprof.run("merge", *inputs, "-o", "all").stderr
    assert "has 3 cards" in said and "their clocks agree exactly" in said
    whole = Recording(cardprof, cardprof.folder / "all")
    expected = {n: part.by("rank", measure="samples")[n] for n, part in enumerate(parts)}
    for part in parts:
        shutil.rmtree(part.path)
    assert whole.by("rank", measure="samples") == expected and "nothing of" not in whole.notes()
    assert_rank_1_has_the_extra_work(whole)
    first_s = whole.rows("info")[0]["duration_ns"] / 1e9  # They ran one after another.
    assert set(whole.by("rank", "--time", f":{first_s}")) == {0}
    shutil.rmtree(whole.path / "index")
    assert whole.by("rank", measure="samples") == expected

    other = cardprof.record("--", "true", env=as_rank(0, job="b"))
    assert "another job" in cardprof.fails("merge", "all", other.path, "-o", "m")
    assert "both have" in cardprof.fails("merge", "all", inputs[1], "-o", "m")
    assert not (cardprof.folder / "m").exists()


@pytest.mark.parametrize("error_ns, words", [(3_000_000, "within 6.0 ms"), (None, "is unknown")])
def test_machines_are_aligned_by_their_wall_clocks(cardprof, compile_c, error_ns, words):
    """Each recording is made to be of another machine, the second with a clock an hour ahead."""
    paths = [cardprof.record("--", compile_c("ranks.c"), "even").path for _ in range(2)]
    for number, path in enumerate(paths):

        def change(record, number=number):
            if record.HasField("clocks"):
                record.clocks.boot = str(number)
                record.clocks.realtime_ns += number * 3600 * 10**9
                record.clocks.ClearField("realtime_error_ns")
                if error_ns:
                    record.clocks.realtime_error_ns = error_ns

        rewritten(path, change)
    assert words in cardprof.run("merge", *paths, "-o", "all").stderr
    whole = Recording(cardprof, cardprof.folder / "all")
    first, second = (row["card"] for row in whole.rows("info"))
    assert second == f"{first}-2" and words in whole.notes("report")
    assert set(whole.by("card", "--time", "3600:")) == {second}


def test_the_python_api_records_as_a_rank(cardprof):
    script = "import cardprof; print(cardprof.record(['true'], output='r').path)"
    variables = cardprof.env | as_rank(2)
    subprocess.run([sys.executable, "-c", script], env=variables, cwd=cardprof.folder, check=True)
    assert json.loads((cardprof.folder / "r/result.json").read_text())["job"]["size"] == 3

"""`resolve --assume`: the user's word for a file, where a recording has no build ids."""

import os
import re
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import cardprof as api
from support.binaries import NO_BUILD_ID, SHARED, copied, library, split_debug
from support.perf import perf, samples_by
from support.product import Recording, assert_three_to_one

pytestmark = pytest.mark.slow


@pytest.fixture
def imported(cardprof, tmp_path):
    """Records a program without build ids, moves it into build/, and imports the recording."""

    def run(program, *options, moved=()):
        usual = ("-q", "-z", "-e", "cpu-clock:u", "-F", 2000, "-o", "perf.data")
        perf(tmp_path, "record", *usual, *options, "--", program, 200)
        theirs = samples_by(tmp_path, "perf.data", "sym")
        files = [copied(file, tmp_path / "build" / file.name) for file in moved or [program]]
        for file in moved or [program]:
            file.unlink()
        result = cardprof.import_("perf.data", "--search-dir", "build")
        return SimpleNamespace(result=result, file=files[0], theirs=theirs)

    return run


def test_whys_suggestion_names_the_code_and_every_table_says_so(
    cardprof, compile_c, imported, tmp_path
):
    program = compile_c("three_to_one.c", "-fomit-frame-pointer")
    run = imported(program, "--call-graph", "dwarf")
    result = run.result
    assert "heavy" not in result.by() and "assumed" not in result.notes()
    suggestion = re.search("`cardprof (.*?)`", result.rows("why")[0]["fix"])[1]
    assert suggestion.endswith(f"--assume {run.file}")
    cardprof.run(*shlex.split(suggestion))

    ours = result.by(measure="samples")
    assert (ours["heavy"], ours["light"]) == (run.theirs["heavy"], run.theirs["light"])
    assert result.by(measure="total_share")["main"] > 0.9
    for table in (["report"], ["why"], ["info"], ["annotate", "heavy"], ["diff", result.path]):
        assert f"{program} is assumed to be {run.file}" in result.notes(*table)

    result.invoke("export", "--format", "archive", "-o", tmp_path / "all.zip")
    shutil.rmtree(tmp_path / "build")
    result.resolve()
    for copy in (result, Recording(cardprof, tmp_path / "all.zip")):
        assert_three_to_one(copy.by("line"), 11, 12)
        assert "is assumed to be" in copy.notes("report")

    result.resolve("--reset-search-dirs")
    assert "assumed" not in result.notes()
    assert not {"heavy", "main"} & set(result.by(measure="total_share"))
    assert result.rows("info")[0]["cut_stacks"] > 0.9 * ours.total()


def test_a_file_that_cannot_be_what_ran_is_refused(cardprof, compile_c, imported, tmp_path):
    # The stacks make libc one of the result's modules, though no sample need fall in it.
    run = imported(compile_c("three_to_one.c", "-fno-omit-frame-pointer"), "-g")
    padded = 'int main(void) { __asm__(".skip 9000"); }'
    split_debug(copied(run.file, tmp_path / "stripped"), tmp_path / "debug/three_to_one")
    (tmp_path / "text").write_text("text")
    os.mkfifo(tmp_path / "pipe")
    foreign = bytearray(run.file.read_bytes())
    foreign[18] = 243
    copied(run.file, tmp_path / "riscv/three_to_one").write_bytes(foreign)
    libc = re.search(r"/\S*/libc[.-]\S*", Path("/proc/self/maps").read_text())[0]
    for file, cause in (
        (compile_c(padded, name="larger/three_to_one"), "but the recording mapped"),
        (compile_c("three_to_one.c", "-no-pie", name="fixed/three_to_one"), "linked to run at"),
        ("debug/three_to_one", "holds no code"),
        ("riscv/three_to_one", "is not built for"),
        (libc, "needs only --search-dir"),
        ("text", "not an ELF file"),
        ("pipe", "not a regular file"),
    ):
        assert cause in cardprof.fails("resolve", run.result.path, "--assume", file)
    assert "assumed" not in run.result.notes()

    other = compile_c("three_to_one.c", "-DHEAVY=a", "-DLIGHT=b", name="other/three_to_one")
    run.result.resolve("--assume", other)
    assert "different builds" in cardprof.fails("resolve", run.result.path, "--assume", run.file)
    run.result.resolve("--assume", run.file, "--reset-search-dirs")
    assert_three_to_one(run.result.by())


def test_python_can_assume_a_renamed_library_and_find_its_debug_file(
    cardprof, compile_c, imported, tmp_path, monkeypatch
):
    plugin = compile_c(library("busy"), *SHARED, "-Wl,-z,noseparate-code", name="libbusy.so")
    caller = "void busy(double); int main(void) { busy(200); }"
    run = imported(compile_c(caller, plugin, NO_BUILD_ID), moved=[plugin])
    split_debug(renamed := run.file.rename(tmp_path / "saved.so"), tmp_path / "build/x.debug")
    monkeypatch.setenv("CARDPROF_HOME", str(cardprof.home))
    table = api.open(run.result.path).resolve(assume=renamed)
    assert [row["module"] for row in table.rows] == ["libbusy.so"]
    assert run.result.by(measure="samples")["busy"] == run.theirs["busy"] > 100
    assert run.result.by("line")[2] > 0.9

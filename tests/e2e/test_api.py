"""The Python API gives what the commands give."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import cardprof as api
from support import needs
from support.binaries import split_debug, tool
from support.product import Cardprof, wait_for


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CARDPROF_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    cardprof = Cardprof(folder := tmp_path_factory.mktemp("api"))
    tool("cc", "-O1", "-g", needs.PROGRAMS / "three_to_one.c", "-o", folder / "program")
    return cardprof.record("--", folder / "program", 200)


def test_record_and_resolve(compile_c, tmp_path):
    split_debug(program := compile_c("three_to_one.c"), tmp_path / "symbols/debug")
    result = api.record([program], frequency=2000)
    assert (result.path, result.exit_status) == (tmp_path / "r000.cardprof", 0)
    assert result.info().rows[0]["frequency_hz"] == 2000
    assert result.why().rows[0]["module"] == "three_to_one"
    assert result.resolve(tmp_path / "symbols").rows[0]["unnamed"] == 0
    frame = result.report().to_pandas().set_index("function")
    assert frame.share["heavy"] / frame.share["light"] == pytest.approx(3, abs=0.5)
    assert any("Shares are of all" in note for note in frame.attrs["notes"])


def test_the_program_has_the_callers_surroundings_from_any_thread(monkeypatch, capfd):
    monkeypatch.setenv("SET_LATE", "late")
    with ThreadPoolExecutor() as pool:
        command = ["sh", "-c", "echo $SET_LATE $GIVEN; exit 127"]
        result = pool.submit(api.record, command, output="-r", env={"GIVEN": "a b"}).result()
    assert capfd.readouterr() == ("late a b\n", "")
    assert result.exit_status == api.open("-r").exit_status == 127


def test_an_interrupt_keeps_the_result(spawn, tmp_path):
    script = "import cardprof; cardprof.record(['sh', '-c', 'touch began; sleep 60'], output='r')"
    caller = spawn(
        ["env", "--default-signal=INT", sys.executable, "-c", script], stderr=subprocess.PIPE
    )
    wait_for((tmp_path / "began").exists)
    caller.send_signal(signal.SIGINT)
    assert caller.wait(30) == -signal.SIGINT
    assert "The session was ended by Ctrl-C." in api.open("r").info().notes


def test_failures_are_one_exception(recorded):
    result = api.open(recorded.path)
    for message, call in {
        "absent": lambda: api.record(["absent"]),
        "does not exist": lambda: api.open("absent"),
        "'colour' is not one of": lambda: result.report("colour"),
        "FROM first": lambda: result.why(time=(2, 1)),
        "has no event": lambda: result.report(event="absent"),
    }.items():
        with pytest.raises(api.CardprofError, match=message):
            call()
    with pytest.raises(TypeError, match="list of words"):
        api.record("./program argument")
    with pytest.raises(TypeError, match="'help'"):
        result.report(help=True)


def test_the_tables_are_the_commands(recorded, capfd):
    result = api.open(recorded.path)
    for table, words in (
        (result.report(["thread", "line"], inline=True), "report --group-by thread,line --inline"),
        (result.report(top_down=True, time=(None, 0.1)), "report --top-down --time :0.1"),
        (result.report(function=["light", "-x"]), "report --function light --function=-x"),
        (result.report(callers="heavy", cpu=0), "report --callers heavy --cpu 0"),
        (result.why(), "why"),
        (result.info(), "info"),
        (result.advise(), "advise"),
        (result.annotate("heavy"), "annotate heavy"),
        (result.kernels("api"), "kernels --api"),
        (result.timeline(step=0.05), "timeline --step 0.05"),
        (result.diff(result, "module", noise=0), f"diff {result.path} --group-by module --noise 0"),
    ):
        assert {"rows": table.rows, "notes": table.notes} == recorded.table(*words.split())
        assert len(table.to_pandas()) == len(table) == len(list(table))
    assert capfd.readouterr() == ("", "")
    assert f"{result.info()}\n" == recorded.invoke("info").stdout
    assert "total_ns" in result.kernels().to_pandas().columns


def test_an_archive_opens(recorded):
    recorded.invoke("export", "--format", "archive", "-o", os.path.abspath("a.zip"))
    assert api.open("a.zip").report().rows == recorded.rows()


def test_importing_the_package_loads_nothing_else():
    script = "import sys, cardprof; print(*sys.modules); print(*dir(cardprof))"
    modules, names = (line.split() for line in tool(sys.executable, "-c", script).splitlines())
    assert not [name for name in modules if name.startswith(("cardprof.", "numpy", "click"))]
    assert names == ["CardprofError", "Result", "Table", "__version__", "capture", "open", "record"]

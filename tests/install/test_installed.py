"""The product as users get it, far from the checkout: a wheel, an sdist or a git URL."""

import os
import sys
from itertools import product
from pathlib import Path

import pytest

from support import bundles, needs, opencl
from support.binaries import copied, split_debug, tool
from support.product import Cardprof, assert_three_to_one
from support.services import Daemon, isolated_card
from support.users import public_folder, unprivileged

pytestmark = [pytest.mark.installed, pytest.mark.alone, pytest.mark.timeout(900)]


WAYS = list(product(["wheel", "sdist", "git"], ["this Python", "python3.13"]))
THOROUGH = [WAYS[0], WAYS[-1]]


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    tool(sys.executable, "-m", "build", "--outdir", folder, needs.ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+file://{needs.ROOT}"}


def install(source, python, folder):
    """The `bin` of a new environment that has cardprof and nothing else."""
    python = sys.executable if python == "this Python" else needs.fetched(python) / "bin/python"
    tool(str(python), "-m", "venv", folder / "venv")
    tool(str(folder / "venv/bin/pip"), "install", source)
    return folder / "venv/bin"


@pytest.fixture(scope="module", params=THOROUGH, ids=" on ".join)
def installed(request, sources):
    source, python = request.param
    with public_folder() as folder:
        yield install(sources[source], python, folder)


@pytest.mark.parametrize(("source", "python"), [way for way in WAYS if way not in THOROUGH])
def test_each_other_way_to_install_records(sources, source, python, compile_c, tmp_path):
    cardprof = Cardprof(tmp_path, install(sources[source], python, tmp_path))
    cardprof.env["PYTHONHOME"] = "/nowhere"
    assert_three_to_one(cardprof.record("--", compile_c("three_to_one.c")).by())


@pytest.mark.parametrize("place", ["user", "target"])
def test_python_variables_are_the_programs_wherever_pip_has_put_it(sources, place, tmp_path):
    python = Path(sys.base_prefix, "bin/python{}.{}".format(*sys.version_info))
    flags = ["--user"] if place == "user" else ["--target", tmp_path / ".local"]
    env = {"HOME": str(tmp_path), "PIP_BREAK_SYSTEM_PACKAGES": "1"}
    pip = (sys.executable, "-m", "pip", "--python", python)
    tool(*pip, "install", "--ignore-installed", *flags, sources["wheel"], env=os.environ | env)
    (tmp_path / "grpc.py").write_text("raise SystemExit('the wrong module')")
    search = f"{tmp_path}:{tmp_path}/.local" if place == "target" else str(tmp_path)
    cardprof = Cardprof(tmp_path, tmp_path / ".local/bin")
    cardprof.env |= env | {"PYTHONHOME": "/nowhere", "PYTHONNOUSERSITE": "1", "PYTHONPATH": search}
    result = cardprof.record("--no-python-frames", "--", "printenv", "PYTHONHOME", "PYTHONPATH")
    assert result.process.stdout == f"/nowhere\n{search}\n"


@pytest.mark.parametrize(
    ("runtime", "privileged"), [("pocl without cache", False), ("intel", False), ("pocl", True)]
)
def test_kernels_are_named(installed, runtime, privileged):
    with public_folder() as folder:
        cardprof = Cardprof(folder, installed) if privileged else unprivileged(folder, installed)
        python, env = opencl.runtime(runtime, folder / "pocl")
        example = copied(opencl.THREE_TO_ONE, folder / "example.py")
        opencl.assert_agrees_with_event_times(cardprof.record("--", python, example, env=env))


def test_a_stripped_program_on_a_card_is_resolved_later(installed, spawn, compile_c, tmp_path):
    needs.root()
    cardprof = Cardprof(tmp_path, installed)
    private = isolated_card(cardprof, spawn, tmp_path / "private")
    Daemon(cardprof, spawn)
    split_debug(program := compile_c("three_to_one.c"), tmp_path / "symbols/debug")
    copied(program, private / "program")
    program.unlink()
    result = cardprof.record("--card", "card", "--", "./program")
    assert result.rows()[0]["function"].startswith("program+0x")
    result.resolve("--search-dir", "symbols")
    assert_three_to_one(result.by())
    assert result.rows("report", "--group-by", "line")[0]["file"].endswith("three_to_one.c")


def test_it_writes_a_bundle(installed, tmp_path):
    bundles.keeping_parts(Cardprof(tmp_path, installed)).run(
        "card", "bundle", "--arch", "amd64", "-o", "agent.tgz"
    )
    tool("tar", "-xzf", "agent.tgz", cwd=tmp_path)
    (agent,) = tmp_path.glob("*/bin/cardprof-agent")
    assert tool(str(agent), "--version").startswith("cardprof-agent ")


API = """
import cardprof
result = cardprof.record(["./three_to_one"], output="run")
print(result.report().rows[0]["function"], len(result.annotate("heavy")) > 0)
try:
    result.report().to_pandas()
except cardprof.CardprofError as error:
    print(error)
"""


def test_every_command_and_the_api_have_their_files(installed, compile_c, tmp_path):
    cardprof = Cardprof(tmp_path, installed)
    compile_c("three_to_one.c")
    said = tool(str(installed / "python"), "-c", API, cwd=tmp_path, env=cardprof.env)
    assert said == "heavy True\nthis needs pandas: pip install 'cardprof[pandas]'\n"
    assert list(installed.parent.glob("lib/*/site-packages/cardprof/py.typed"))
    for form in ("archive", "folded", "html", "perfetto", "pprof", "speedscope"):
        cardprof.run("export", "run", "--format", form, "-o", form)
        assert (tmp_path / form).stat().st_size
    assert "main;work;heavy " in (tmp_path / "folded").read_text()
    assert "cardprof[parquet]" in cardprof.fails("export", "run", "--format", "parquet", "-o", "p")
    assert "SPIN(3 * ms)" in cardprof.run("annotate", "archive", "heavy").stdout
    assert "Nothing changed" in cardprof.run("diff", "run", "archive").stdout
    assert cardprof.json("advise", "archive")["notes"]
    assert "complete" in cardprof.run("completion", "bash").stdout
    assert "view" in cardprof.run("--help").stdout  # This imports every command.

"""Every table has one definition, and every way out of a result says what it lost."""

import gzip
import inspect
import json
import re
import shutil
import sys
from dataclasses import dataclass
from types import ModuleType

import pytest
from click.testing import CliRunner
from pyarrow import parquet

import cardprof as api
from cardprof.analysis.advice.finding import Finding
from cardprof.analysis.table import Column, Table
from cardprof.api import keywords
from cardprof.cli.main import cardprof_command
from cardprof.cli.render.summary import summarise
from cardprof.common.errors import DamagedFile, UsageError
from cardprof.formats import exports
from cardprof.host.home import Home
from cardprof.queries import catalogue, options
from cardprof.queries.command import Command
from cardprof.queries.request import FilteredRequest
from cardprof.results.result import Result
from cardprof.web.answers import Answers
from support import results
from support.binaries import tool

LOSSES = ("cut short: the link broke", "5,000 samples of", "77 trace records were dropped")
# These rest on no samples. The result's default event is a GPU's, which rests on the trace too.
WITHOUT_SAMPLES = ("trace.", "diff.KernelDiff")
KERNEL = "heavy"
# What the tables that cannot go without an option are given.
OPTIONS = {
    "callers": {"callers": f"{KERNEL}*"},
    "annotation": {"name": KERNEL},
    "source": {"function": KERNEL},
}
# The first needs no result, and the second rests on no recording.
TABLES = [name for name in catalogue.TABLES if name not in ("binary", "trials")]


@pytest.fixture(scope="module")
def lossy(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("queries")
        patch.setenv("CARDPROF_HOME", str(folder / "home"))
        patch.setenv("DEBUGINFOD_URLS", "")
        # The rules about a GPU take seconds to disassemble its code, and no test here needs them.
        quick = ["device-idle", "heavy-math", "transfer-bound"]
        patch.setattr("cardprof.analysis.advice.rules.names", lambda: quick)
        yield results.lossy(folder / "lossy")


@pytest.fixture
def viewer(lossy):
    with Result(lossy, Home.of_user().cache) as result:
        yield Answers(result, baseline=result)


def run(*words):
    """Returns the command's streams, and the error that `main` would report."""
    return CliRunner().invoke(cardprof_command, list(map(str, words)), standalone_mode=False)


def assert_has_losses(text, times=1, has_samples=True):
    expected = [times, times if has_samples else 0, times]
    assert [text.count(loss) for loss in LOSSES] == expected, text[-2000:]


@pytest.mark.parametrize("name", TABLES)
def test_every_table_tells_of_its_losses_in_every_front_end(lossy, viewer, name):
    entry, given = catalogue.TABLES[name], dict(OPTIONS.get(name, {}))
    sides = 2 if entry.command == "diff" else 1
    has_samples = not entry.place.startswith(WITHOUT_SAMPLES)
    shown = viewer.to(name, given)
    assert_has_losses("\n".join(shown["notes"]), sides, has_samples)
    if not entry.command:
        return
    operands = [given.pop("name")] if "name" in given else []
    flags = ({entry.flag: True} if entry.flag else {}) | given
    words = [entry.command, *[lossy] * sides, *operands]
    for key, value in flags.items():
        words.append(options.spelt_flag(key) + ("" if value is True else f"={value}"))
    assert_has_losses(run(*words).stdout, sides, has_samples)
    assert_has_losses(run(*words, "--format=csv").stderr, sides, has_samples)
    printed = json.loads(run(*words, "--format=json").stdout)
    assert_has_losses("\n".join(printed["notes"]), sides, has_samples)
    result = api.open(lossy)
    table = getattr(result, entry.command)(*[result] * (sides - 1), *operands, **flags)
    assert {"rows": table.rows, "notes": table.notes} == printed
    assert_has_losses(str(table), sides, has_samples)


def text_of_parquet(folder):
    (sessions,) = folder.glob("sessions/*/*/data.parquet")
    return parquet.read_metadata(sessions).metadata[b"cardprof.notes"].decode()


def text_of_html(path):
    kept = json.loads(re.search(r'id="kept">(.*?)</script>', path.read_text())[1])
    (about,) = [entry["answer"] for entry in kept if entry["name"] == "about"]
    return "\n".join(about["recording_notes"])


NOTES_IN = {
    "archive": lambda path: "\n".join(api.open(path).info().notes),
    "html": text_of_html,
    "parquet": text_of_parquet,
    "perfetto": lambda path: path.read_bytes().decode(errors="replace"),
    "pprof": lambda path: gzip.decompress(path.read_bytes()).decode(errors="replace"),
    "speedscope": lambda path: "\n".join(json.loads(path.read_text())["notes"]),
}


@pytest.mark.parametrize("form", [*exports.names(), "html"])
def test_every_export_tells_of_losses_and_is_private(lossy, tmp_path, form):
    done = run("export", lossy, "--format", form, "-o", target := tmp_path / "exported")
    assert not done.exception
    assert_has_losses(done.stderr)
    if form != "folded":  # Every line of that format is a stack.
        assert_has_losses(NOTES_IN[form](target))
    assert not [path for path in (target, *target.rglob("*")) if path.stat().st_mode & 0o077]


def test_the_summary_after_recording_tells_of_losses_once(lossy, capsys):
    summarise(lossy)
    assert_has_losses(capsys.readouterr().err)


def test_a_crashed_rule_is_an_error_in_every_front_end(lossy, viewer, monkeypatch, tmp_path):
    finding = Finding(KERNEL, 0.5, "It was seen.", "Try less.")
    monkeypatch.setattr("cardprof.analysis.advice.rules.transfer_bound.find", lambda _: [finding])
    others = api.open(lossy).advise().rows
    monkeypatch.setattr("cardprof.analysis.advice.rules.device_idle.find", lambda _: 1 / 0)
    failure = "the rule device-idle failed"
    done = run("advise", lossy)
    assert failure in str(done.exception) and "ZeroDivisionError" in done.stdout
    assert others and all(row["rule"] in done.stdout for row in others)
    with pytest.raises(api.CardprofError, match=failure) as raised:
        api.open(lossy).advise()
    assert raised.value.table.rows == others
    assert failure in viewer.to("advice", {})["failures"][0]
    done = run("export", lossy, "--format=html", "-o", tmp_path / "report.html")
    assert failure in str(done.exception) and failure in (tmp_path / "report.html").read_text()


def test_a_crashed_rule_is_never_an_all_clear(lossy, monkeypatch):
    words = ("advise", lossy, "--time=0:0.001")
    assert "Nothing stands out" in run(*words).stdout
    monkeypatch.setattr("cardprof.analysis.advice.rules.device_idle.find", lambda _: 1 / 0)
    done = run(*words)
    assert done.exception and "Nothing stands out" not in done.stdout


def test_a_crashed_rule_fails_annotate_after_its_listing(lossy, viewer, monkeypatch):
    monkeypatch.setattr("cardprof.analysis.advice.rules.heavy_math.find", lambda _: 1 / 0)
    done = run("annotate", lossy, KERNEL)
    assert "heavy-math failed" in str(done.exception) and KERNEL in done.stdout
    assert "heavy-math failed" in viewer.to("source", {"function": KERNEL})["failures"][0]


def test_a_table_that_fails_is_named_by_the_summary_and_fails_the_report(
    lossy, monkeypatch, capsys, tmp_path
):
    def damaged(*_):
        raise DamagedFile("the trace is damaged")

    monkeypatch.setattr("cardprof.analysis.trace.kernels.kernels", damaged)
    summarise(lossy)
    summary = capsys.readouterr().err
    assert "the table of kernels failed" in summary and "For more, run" in summary
    done = run("export", lossy, "--format=html", "-o", tmp_path / "report.html")
    assert "the trace is damaged" in str(done.exception)


@dataclass(frozen=True, kw_only=True)
class Cards(FilteredRequest):
    """List the cards."""

    times: int = options.number("N", int, 1, 3, "List each this often.", default=1)

    def table(self, result):
        rows = [{"card": card.entry.name} for card in result.cards]
        return Table([Column("card", "Card")], rows * self.times)


@pytest.mark.parametrize(("command", "flag"), [("cards", ""), ("info", "cards")])
def test_a_new_table_is_a_request_and_a_line_in_the_catalogue(
    lossy, viewer, monkeypatch, command, flag
):
    module = ModuleType("trial")
    module.Cards = Cards
    monkeypatch.setitem(sys.modules, "cardprof.queries.trial", module)
    monkeypatch.setitem(catalogue.TABLES, "cards", catalogue.Entry("trial.Cards", command, flag))
    words = [command, lossy, *([f"--{flag}"] if flag else [])]
    method, chosen = getattr(api.open(lossy), command), {flag: True} if flag else {}
    rows = [{"card": "local"}] * 2
    assert json.loads(run(*words, "--times=2", "--format=json").stdout)["rows"] == rows
    assert method(times=2, **chosen).rows == viewer.to("cards", {"times": 2})["rows"] == rows
    assert "cards" in dict(viewer.to("about", {})["tables"])
    assert "List each this often." in run(command, "--help").stdout

    message = "Invalid value for '--times': '4' is not a whole number from 1 to 3"
    assert str(run(*words, "--times=4").exception) == message
    assert viewer.to("cards", {"times": 4})["problem"] == message
    with pytest.raises(api.CardprofError, match=message):
        method(times=4, **chosen)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("report --callers f --top-down", "give --top-down or --callers, not both"),
        ("report --callers f --group-by thread", "--group-by does not go with --callers"),
        ("report --top-down --analysis exploration", "--analysis does not go with --top-down"),
        ("report --min-share nan", "is not a number from 0 to 100"),
        ("report extra", "unexpected extra argument"),
        ("annotate f --all-kernels", "FUNCTION or --all-kernels"),
        ("annotate f --ir --view loops", "--ir does not go with --view loops"),
        ("annotate f --source absent.cl", "'absent.cl' does not exist"),
        ("annotate --binary b --time 1:2", "--time does not go with --binary"),
        ("timeline --step 0", "--step"),
        ("diff", "Missing argument 'AFTER'"),
    ],
)
def test_flags_that_make_no_sense_are_a_usage_error(lossy, words, message):
    command, *flags = words.split()
    error = run(command, lossy, *flags).exception
    assert isinstance(error, UsageError) and message in str(error)


@pytest.mark.parametrize("command", [name for name in vars(api.Result) if name[0] != "_"])
def test_a_typed_method_has_a_type_for_each_flag_and_no_other(command):
    *positional, flags = list(inspect.signature(getattr(api.Result, command)).parameters.values())
    (typed,) = flags.annotation.__args__
    assert typed.__module__ == keywords.__name__
    known = Command(command).options.keys()
    assert typed.__annotations__.keys() | ({p.name for p in positional} & known) == known


def test_the_viewer_keeps_a_folder_that_the_command_line_added_meanwhile(lossy, tmp_path):
    copy, folders = shutil.copytree(lossy, tmp_path / "copy"), [tmp_path / "a", tmp_path / "b"]
    for folder in folders:
        folder.mkdir()
    with Result(copy, Home.of_user().cache) as result:
        viewer = Answers(result)
        assert not run("resolve", copy, "--search-dir", folders[0]).exception
        assert "rows" in viewer.to("resolve", {"search_dir": [str(folders[1])]})
    assert f"Search directories: {folders[1]}, {folders[0]}." in api.open(copy).info().notes


def test_a_command_imports_only_its_own_tables():
    script = "import sys; from cardprof.cli import tables; tables.command('report')"
    modules = tool(sys.executable, "-c", f"{script}; print(*sys.modules)").split()
    requests = {f"cardprof.queries.{e.place.partition('.')[0]}" for e in catalogue.TABLES.values()}
    assert requests & set(modules) == {"cardprof.queries.profile"}


def test_a_report_loads_no_protobuf():
    script = "import sys, cardprof.cli.tables, cardprof.analysis.profile.hotspots"
    assert "google.protobuf" not in tool(sys.executable, "-c", f"{script}; print(*sys.modules)")

"""The tables, on a program whose call graph is known."""

import csv
import io
import json
import shutil
import sys

import pytest

from cardprof.analysis.profile.categories import category_of
from cardprof.symbols.model import Function
from cardprof.symbols.naming.demangle import demangle, kernel_name
from support.binaries import tool

GRAPH = """#include "spin.h"
APART void shared(double ms) { SPIN(ms); }
APART void left(void) { shared(300); }
APART void right(int depth) { if (depth) right(depth - 1); else { SPIN(100); shared(100); } }
int main(void) { left(); right(3); }
"""


def near(value):
    return pytest.approx(value, abs=0.05)


@pytest.fixture
def result(cardprof, compile_c):
    return cardprof.record("--", compile_c(GRAPH))


def test_self_and_total_shares_count_a_recursion_once(result):
    user = result.user_share()
    rows = {row["function"]: (row["share"] / user, row["total_share"]) for row in result.rows()}
    assert rows["shared"] == near((0.8, 0.8))
    assert rows["left"] == near((0, 0.6))
    assert rows["right"] == near((0.2, 0.4))
    assert rows["main"] == near((0, 1))
    for key in (
        "function",
        "card",
        "process",
        "thread",
        "cpu",
        "module",
        "category",
        "line",
        "cpu,module,thread",
    ):
        assert sum(
            row["share"] for row in result.rows("report", "--group-by", key)
        ) == pytest.approx(1)


def test_the_trees(result):
    def tree(*arguments):
        rows = result.rows("report", "--min-share", 10, *arguments)
        top = next(n for n, row in enumerate(rows) if row["function"] in ("main", "shared"))
        return [
            (r["depth"] - rows[top]["depth"], r["function"], near(r["total_share"]))
            for r in rows[top:]
            if r["module"] == "program" and r["function"] != "_start"
        ]

    rights = [(depth, "right", 0.4) for depth in range(1, 5)]
    assert tree("--top-down") == [
        (0, "main", 1),
        (1, "left", 0.6),
        (2, "shared", 0.6),
        *rights,
        (5, "shared", 0.2),
    ]
    rights = [(depth, "right", 0.2) for depth in range(1, 5)]
    assert tree("--callers", "shared") == [
        (0, "shared", 0.8),
        (1, "left", 0.6),
        (2, "main", 0.6),
        *rights,
        (5, "main", 0.2),
    ]
    assert "Try shared" in result.cardprof.fails("report", result.path, "--callers", "shard")


def test_filters(result):
    def samples(*filters):
        return sum(result.by("function", *filters, measure="samples").values())

    everything, pid = samples(), result.rows("report", "--group-by", "process")[0]["pid"]
    assert samples("--process", "program") == samples("--thread", pid) == everything
    assert 0 < samples("--time", ":0.3") < everything
    assert samples("--time", ":0.3") + samples("--time", "0.3:") == everything
    assert result.by("function", "--time", "0:0.25")["right"] == 0
    assert result.by("function", "--function", "sha*", "--module", "program")["shared"] == 1
    assert result.rows("info", "--function", "shared")[0]["samples"] == samples(
        "--function", "shared"
    )
    assert (
        result.table("report", "--module", "progam")["notes"].count(
            "No module matches progam. Try program."
        )
        == 1
    )


def test_text_from_the_program_stays_text(cardprof, compile_c, tmp_path):
    source = '#include "spin.h"\nAPART void odd(void) { SPIN(100); }\nint main(void) { odd(); }'
    program = compile_c(source)
    content = program.read_bytes().replace(b"\0odd\0", b"\0=\x1b\xff\0")
    (hostile := tmp_path / 'a,"b\x1b[2J\udcff').write_bytes(content)
    hostile.chmod(0o755)
    result = cardprof.record("--", hostile)
    assert result.rows()[0]["function"] == "=\x1b\\xff"
    for command in ("report", "info"):
        assert "\x1b" not in cardprof.run(command, result.path).stdout + result.process.stderr
    first = next(
        csv.DictReader(io.StringIO(cardprof.run("report", result.path, "--format", "csv").stdout))
    )
    assert (first["function"], first["module"]) == (r"'=\x1b\xff", r'a,"b\x1b[2J\xff')


@pytest.mark.parametrize("file", ["nodes", "node", "summary.json", "names", "modules"])
def test_a_damaged_index_is_rebuilt(result, file):
    before = result.rows()
    path = result.path / "index/0" / file
    path.write_bytes(b"\xff" * path.stat().st_size)
    result.resolve()
    assert result.rows() == before


def test_bad_requests_get_one_message(result, tmp_path):
    fails = result.cardprof.fails
    assert "is not a result" in fails("report", tmp_path)
    assert "does not exist" in fails("why", "nowhere")
    assert "cardprof import" in fails("info", "program")
    assert "no event" in fails("report", result.path, "--event", "nonesuch")
    assert "does not exist" in fails("resolve", result.path, "--search-dir", "nowhere")
    for mistake in ("--group-by=fn", "--time=2:1", "--time=x", "--format=xml", "--top=-1"):
        assert mistake.partition("=")[0] in fails("report", result.path, mistake, status=2)
    manifest = result.path / "result.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    assert "format 99" in fails("report", result.path)
    shutil.copy(tmp_path / "program", manifest)
    assert "damaged" in fails("report", result.path)


@pytest.mark.parametrize(
    ("module", "function", "category"),
    [
        ("libtbb.so.12.17", "f", "scheduler"),
        ("libgomp.so.1", "f", "scheduler"),
        ("libpocl-devices-pthread.so", "f", "scheduler"),
        ("libpocl-21062cec.so", "pocl_pthread_driver_thread", "scheduler"),
        ("libm.so.6", "sin", "maths library"),
        ("libLLVM-15.so.1", "f", "JIT compiler"),
        ("libintelocl.so", "llvm::Value::getName() const", "JIT compiler"),
        ("libintelocl.so", "clFinish", "runtime"),
        ("libc.so.6", "malloc", "runtime"),
        ("libcustom.so", "f", "application"),
        ("ld-linux-x86-64.so.2", "f", "runtime"),
        ("ext4.ko", "f", "Linux"),
    ],
)
def test_categories(module, function, category):
    assert category_of(Function(function, module)) == category


@pytest.mark.parametrize(
    ("spell", "symbol", "name"),
    [
        (demangle, b"_ZN5space4workEi", "space::work(int)"),
        (demangle, b"_ZN5space4workEi@plt", "space::work(int)@plt"),
        (demangle, b"_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        (demangle, b"_RNvCs1234_7mycrate3foo", "mycrate::foo"),
        (demangle, b"_Zbroken", "_Zbroken"),
        (kernel_name, b"_pocl_kernel_fan2_workgroup", "fan2"),
        (kernel_name, b"_pocl_kernel_my_workgroup_workgroup_fast", "my_workgroup"),
        (kernel_name, b"_ZGVeN16uu__ZTSZ4mainE5saxpy", "main::saxpy"),
    ],
)
def test_names_are_as_their_authors_wrote_them(spell, symbol, name):
    assert spell(symbol) == name


def test_the_lack_of_samples_gets_its_true_cause(cardprof):
    result = cardprof.record("-e", "cpu-clock", "-F", 1, "--", "true")
    assert "too little CPU time was used. Record for longer, or raise -F" in result.notes("report")
    (result.path / "raw/0.chunks").write_bytes(b"")
    assert "There are no samples: nothing was recorded" in result.notes("report")
    notes = cardprof.record("-e", "page-faults", "-c", 10**9, "--", "true").notes("report")
    assert "happened too seldom. Record for longer, or lower -c" in notes
    paused = cardprof.record("-F", 9999, "--start-paused", "--", "sh", "-c", "seq 1000000 | tail")
    assert "There are no samples outside the pauses" in paused.notes("report")


def test_a_name_survives_a_locale_that_cannot_spell_it(cardprof, compile_c):
    result = cardprof.record("--", compile_c("three_to_one.c", name="été"), 50)
    # The installed command ignores Python's variables, and few machines have such a locale.
    ascii_only = ("env", "PYTHONIOENCODING=ascii", f"CARDPROF_HOME={cardprof.home}", sys.executable)
    assert r"\xe9t\xe9" in tool(*ascii_only, "-m", "cardprof", "report", result.path)

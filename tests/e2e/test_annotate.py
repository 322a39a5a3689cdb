"""`annotate` on ordinary programs, and on code that a JIT announced."""

import os
import re
import shutil
import time

import pytest

from cardprof.analysis.code.part import Lines
from support import needs
from support.binaries import copied, tool
from support.product import Cardprof

SOURCE = needs.PROGRAMS / "hot_loop.c"
RATE = ("-F", 4000)


def marked(word):
    lines = SOURCE.read_text().splitlines()
    return [n for n, line in enumerate(lines, 1) if line.endswith(f"// {word}")]


def build(folder, *flags, compiler="cc"):
    source = copied(SOURCE, folder / "src/hot_loop.c")
    tool(compiler, "-O1", "-Wl,--build-id", *flags, source, "-o", folder / "program")
    return folder / "program"


@pytest.fixture(scope="module")
def hot(tmp_path_factory):
    cardprof = Cardprof(tmp_path_factory.mktemp("hot"))
    program = build(cardprof.folder, "-g")
    return cardprof.record(*RATE, "-e", "cpu-clock,task-clock", "--", program)


def test_samples_land_on_the_lines_of_each_loop(hot):
    rows = hot.rows("annotate", "work")
    assert sum(row["samples"] for row in rows) == hot.by(measure="samples")["work"]
    for word, share in (("heavy", 0.75), ("light", 0.25)):
        marked_rows = [row for row in rows if row["line"] in marked(word)]
        assert sum(row["share"] for row in marked_rows) == pytest.approx(share, abs=0.06)
        assert all(row["source"].endswith(word) for row in marked_rows)
    second = hot.by("function", "--event", "task-clock", measure="samples")["work"]
    assert sum(row["events"]["task-clock"]["samples"] for row in rows) == second


def test_the_bytes_addresses_and_targets_are_objdumps(hot):
    listed = tool("objdump", "-w", "--disassemble=work", hot.cardprof.folder / "program")
    expected = re.findall(r"^ *([0-9a-f]+):\t([0-9a-f ]+)\t", listed, re.M)
    rows = hot.rows("annotate", "work")
    assert [(row["address"], row["bytes"]) for row in rows] == [
        (int(address, 16), code.replace(" ", "")) for address, code in expected
    ]
    assert "rand@plt" in [row["target"] for row in rows]


def test_inlined_frames_loops_and_skid(hot):
    rows = hot.rows("annotate", "work")
    light = max((r for r in rows if r["line"] in marked("light")), key=lambda r: r["samples"])
    assert [(frame["function"], frame["line"]) for frame in light["inlined"]] == [
        ("helper", *marked("call"))
    ]
    within = {row["address"] for row in rows if row["loop"] == light["loop"]}
    assert within & set(light["skid_from"])
    first, second = hot.rows("annotate", "work", "--view", "loops")
    assert first["share"] == pytest.approx(0.75, abs=0.06)
    assert second["loop"] == light["loop"]
    text = hot.cardprof.run("annotate", hot.path, "work").stdout
    assert f"Hottest loop: loop {first['loop']} at hot_loop.c:{marked('heavy')[0]}-" in text
    assert text.index("Hottest loop") < text.index("block 0")
    assert "is not precise" in text


def test_lines_give_a_parts_share_and_time_with_what_was_inlined(hot):
    (call,) = marked("call")
    table = hot.table("annotate", "work", "--lines", f"{call}:{call}")
    samples = sum(row["samples"] for row in table["rows"])
    assert sum(row["share"] for row in table["rows"]) == pytest.approx(0.25, abs=0.06)
    time_ms = float(re.search(r"([\d.]+) ms of CPU time", table["notes"][0])[1])
    assert time_ms == pytest.approx(samples / 4, rel=0.05)
    assert "have no code here" in hot.notes("annotate", "work", "--lines", "900:999")


@pytest.mark.parametrize(
    ("spelled", "expected"),
    [
        ("3:9", Lines(3, 9)),
        (" 3 - 9 ", Lines(3, 9)),
        ("7", Lines(7, 7)),
        ("a.h:7", Lines(7, 7, "a.h")),
        ("k2/a1.h:3:9", Lines(3, 9, "k2/a1.h")),
    ],
)
def test_spellings_of_lines(spelled, expected):
    assert Lines.parse(spelled) == expected


def test_wrong_usage_gets_one_line(hot):
    fails = hot.cardprof.fails
    assert "Try work" in fails("annotate", hot.path, "wrok")
    assert "with A first" in fails("annotate", hot.path, "work", "--lines", "9:3", status=2)
    assert "FUNCTION or --all-kernels" in fails("annotate", hot.path, status=2)
    assert "it has 1 build" in fails("annotate", hot.path, "work", "--build", 2)


def test_an_ambiguous_name_lists_its_choices(cardprof, compile_c, tmp_path):
    body = '#include "spin.h"\nstatic APART void twin(void) { SPIN(60); }\n'
    (tmp_path / "other.c").write_text(body + "void other(void) { twin(); }")
    main = body + "void other(void); int main(void) { twin(); other(); }"
    result = cardprof.record("--", compile_c(main, tmp_path / "other.c"))
    choices = re.findall(r"'(.*?)'", cardprof.fails("annotate", result.path, "twin"))
    assert sorted(choices) == ["twin [other.c]", "twin [program.c]"]
    files = {row["file"] for row in result.rows("annotate", "twin [other.c]")}
    assert str(tmp_path / "other.c") in files
    assert str(tmp_path / "program.c") not in files


def test_without_lines_or_bytes_it_says_why(cardprof, tmp_path):
    program = build(tmp_path)
    result = cardprof.record("--", program)
    table = result.table("annotate", "work")
    assert all(row["instruction"] and not row["line"] for row in table["rows"])
    assert "compile it with -g" in "\n".join(table["notes"])

    kept = copied(program, tmp_path / "elsewhere/program")
    program.unlink()
    shutil.rmtree(cardprof.home)
    table = result.table("annotate", "work")
    assert sum(row["samples"] for row in table["rows"]) == result.by(measure="samples")["work"]
    assert not any(row["instruction"] for row in table["rows"])
    assert table["notes"][0].startswith("No code: not found")
    assert all(
        r["instruction"] for r in result.rows("annotate", "work", "--search-dir", kept.parent)
    )


def heavy_line(result, *arguments):
    table = result.table("annotate", "work", *arguments)
    row = next(row for row in table["rows"] if row["line"] == marked("heavy")[1])
    return row["source"], "\n".join(table["notes"])


def test_source_is_found_again_and_checked_by_its_checksum(cardprof, tmp_path):
    program = build(tmp_path, "-gdwarf-5", compiler="clang-15")
    result = cardprof.record("--", program)
    shutil.rmtree(tmp_path / "src")
    source, notes = heavy_line(result)
    assert source is None and "--search-dir source=DIR" in notes

    edited = copied(SOURCE, tmp_path / "tree/src/hot_loop.c")
    edited.write_text(SOURCE.read_text().replace("// heavy", "// \x1b[2Jedited"))
    result.resolve("--search-dir", f"source={tmp_path / 'tree'}")
    source, notes = heavy_line(result)
    assert source.endswith("edited") and "differs from the file that was compiled" in notes
    for view in ("mixed", "source"):
        text = cardprof.run("annotate", result.path, "work", "--view", view).stdout
        assert "\x1b" not in text and r"\x1b[2Jedited" in text

    # The right one wins, although its path is less alike and its line ends have changed.
    (tmp_path / "tree/hot_loop.c").write_bytes(SOURCE.read_bytes().replace(b"\n", b"\r\n"))
    source, notes = heavy_line(result)
    assert source.endswith("// heavy") and "differ" not in notes


def test_a_prefix_chooses_among_namesakes_and_a_newer_file_is_flagged(hot, tmp_path):
    for name in ("a/src", "b"):
        copy = copied(SOURCE, tmp_path / name / "hot_loop.c")
        copy.write_text(SOURCE.read_text().replace("// heavy", f"// {name}"))
        os.utime(copy, (0, 0))
    assert heavy_line(hot, "--search-dir", tmp_path)[0].endswith("// a/src")
    mapping = f"source={hot.cardprof.folder / 'src'}={tmp_path / 'b'}"
    source, notes = heavy_line(hot, "--search-dir", tmp_path, "--search-dir", mapping)
    assert source.endswith("// b") and "differ" not in notes
    os.utime(copy, (time.time() + 60,) * 2)
    assert "is newer than the code" in heavy_line(hot, "--search-dir", mapping)[1]


def test_an_older_version_without_a_checksum_is_not_shown_silently(cardprof, tmp_path):
    result = cardprof.record("--", build(tmp_path, "-g"))
    assert "another version" not in heavy_line(result)[1]
    older = copied(SOURCE, tmp_path / "older/hot_loop.c")
    older.write_text(SOURCE.read_text().replace("// heavy", "// older"))
    os.utime(older, (0, 0))
    source, notes = heavy_line(result, "--search-dir", older.parent)
    assert source.endswith("// older") and "another version" in notes
    older.rename(tmp_path / "src/hot_loop.c")
    source, notes = heavy_line(result)
    assert source.endswith("// older") and "another version" in notes
    cardprof.run("export", result.path, "--format=archive", "-o", "packed.zip")
    assert "another version" in " ".join(cardprof.json("annotate", "packed.zip", "work")["notes"])


def test_a_cards_binary_cannot_have_the_hosts_files_shown(cardprof, tmp_path):
    program = build(tmp_path, "-g")
    result = cardprof.record("--", program)
    assert heavy_line(result)[0]
    program.unlink()  # Now only the card's word says that this binary names that file.
    assert heavy_line(result)[0] is None


def test_arm64_code_from_a_file(cardprof, tmp_path):
    program = build(tmp_path, "-g", compiler="aarch64-linux-gnu-gcc")
    rows = cardprof.json("annotate", "--binary", program, "work")["rows"]
    assert "rand@plt" in [row["target"] for row in rows]
    for word in ("heavy", "light"):
        (row,) = (r for r in rows if r["line"] == marked(word)[1] and "mul" in r["instruction"])
        assert row["loop"] is not None and row["source"].endswith(word)


@pytest.mark.runtimes
def test_nodes_code_comes_from_its_jitdump(cardprof, tmp_path):
    (tmp_path / "hot.js").write_text(
        "function churn(x) {\n"
        "  for (let i = 0; i < 1e6; i++) x = x * x - 1.9;\n"
        "  return x;\n"
        "}\n"
        "for (let n = 0; n < 200; n++) churn(0.5);\n"
    )
    os.utime(tmp_path / "hot.js", (0, 0))
    result = cardprof.record("--", needs.tool("node"), tmp_path / "hot.js")
    ((name, _),) = result.by("function", "--module", "[Dynamic]").most_common(1)
    rows = result.rows("annotate", name, "--build", 1, "--search-dir", tmp_path)
    assert sum(row["share"] for row in rows if row["loop"] is not None) > 0.9
    assert any("mul" in row["instruction"] and "x * x" in (row["source"] or "") for row in rows)

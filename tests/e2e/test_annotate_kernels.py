"""`annotate` on the kernels of real OpenCL runtimes, and on saved program binaries."""

import shutil
from contextlib import closing, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.analysis.code import annotation
from cardprof.analysis.select.selection import Selection
from cardprof.common.errors import DamagedFile
from cardprof.results.result import Result
from cardprof.symbols.code.program_binary import pieces_of
from cardprof.symbols.dwarf.sources import _numbered
from support import needs, opencl
from support.binaries import tool
from support.product import Cardprof

KERNELS = needs.PROGRAMS / "kernels"
NAMES = {"own_loop", "included_loop", "never_run"}


class Runtime:
    """A recording of loops.cl, whose source is gone by the time that it is read."""

    def __init__(self, name, folder):
        self.name, self.cardprof, self.binary = name, Cardprof(folder), folder / "program.bin"
        self.env = opencl.runtime(name, folder / "cache")[1]
        self.flags = ["--jit-lines"] if name == "intel" else []
        needs.opencl()
        tool("cc", needs.PROGRAMS / "opencl_loops.c", "-o", folder / "loops", "-lOpenCL")
        shutil.copytree(KERNELS, folder / "kernels")
        launches = ("own_loop:64", "included_loop:64", "own_loop:32")
        self.result = self.record("source", "kernels/loops.cl", "-I kernels", *launches)
        # Apart, since PoCL compiles more when it is asked for a binary.
        saving = ("source", "kernels/loops.cl", "-I kernels", f"save:{self.binary}")
        self.saved = self.record(
            *saving, CARDPROF_KEEP_BINARIES="1", POCL_CACHE_DIR=str(folder / "fresh")
        )
        shutil.rmtree(folder / "kernels")

    def record(self, *arguments, **variables):
        command = (*self.flags, "--", "./loops", *arguments)
        return self.cardprof.record(*command, env=self.env | variables)


@pytest.fixture(scope="module", params=["pocl", pytest.param("intel", marks=pytest.mark.runtimes)])
def runtime(request, tmp_path_factory):
    return Runtime(request.param, tmp_path_factory.mktemp(request.param))


def headers(table):
    return {(row["function"], row["variant"]): row for row in table["rows"]}


@pytest.mark.parametrize(
    ("kernel", "file"), [("own_loop", "loops.cl"), ("included_loop", "churn.inc")]
)
def test_samples_land_on_the_hot_loops_lines(runtime, kernel, file):
    rows = runtime.result.rows("annotate", kernel)
    lines = (KERNELS / file).read_text().splitlines()
    hot = [row for row in rows if (row["source"] or "").endswith("// hot")]
    assert all(row["source"] == lines[row["line"] - 1] for row in hot)
    samples = runtime.result.by(measure="samples")[kernel]
    assert sum(row["samples"] for row in rows) == samples > 100
    assert sum(row["samples"] for row in hot) >= 0.9 * samples
    # The two statements of the loop are told apart.
    products = [r for r in hot if r["instruction"].startswith(("vfm", "fm")) and r["loop"]]
    assert {row["source"].split()[0] for row in products} == {"x", "y"}


def test_the_builds_of_one_kernel_stay_apart(runtime):
    rows = runtime.result.rows("annotate", "own_loop", "--view", "builds")
    expected = {"work-groups of 64x1x1", "work-groups of 32x1x1"}
    assert {row["variant"] for row in rows} == (expected if runtime.name == "pocl" else {None})
    assert all(row["samples"] > 100 for row in rows)


@pytest.mark.runtimes
def test_programs_with_one_kernel_name_keep_their_own_source(runtime):
    folder = runtime.cardprof.folder
    for word in ("first", "second"):
        text = (KERNELS / "loops.cl").read_text().replace("// hot", f"// {word}")
        text = text.replace("1.9f", f"1.{len(word)}f").replace('#include "churn.inc"', "")
        (folder / f"{word}.cl").write_text(text)
    script = 'for f in first second; do ./loops source $f.cl "-Dchurn(x,n)=x" own_loop:64; done'
    result = runtime.cardprof.record(*runtime.flags, "--", "sh", "-c", script, env=runtime.env)
    rows = [row for row in result.rows("annotate", "own_loop") if row["line"] == 8]
    assert sorted(word for _, word in {(r["build"], r["source"].split()[-1]) for r in rows}) == [
        "first",
        "second",
    ]


def test_all_kernels_says_which_variants_ran(runtime):
    found = headers(runtime.result.table("annotate", "--all-kernels", "--view", "builds"))
    assert {name for name, _ in found} == NAMES
    for (name, _), row in found.items():
        assert row["ran"] == (name != "never_run")
        assert row["options"] == "-I kernels" and row["device"]
        if runtime.name == "pocl" and not row["ran"]:
            assert "CARDPROF_KEEP_BINARIES" in row["no_code"]
        else:
            assert row["size"] > 100 and row["vectors"]
    assert runtime.name == "pocl" or found["own_loop", None]["lanes"] >= 4


def test_kernels_that_never_ran_have_assembly_and_source(runtime):
    rows = runtime.saved.rows("annotate", "--all-kernels")
    assert {row["function"] for row in rows if row["instruction"]} == NAMES
    assert not any(row["ran"] for row in rows)
    rows = runtime.saved.rows("annotate", "never_run")
    assert any("sqrt" in row["instruction"] and "sqrt(" in (row["source"] or "") for row in rows)
    if runtime.name == "intel":
        calls = [row["target"] for row in rows if row["instruction"].startswith("call")]
        assert all(calls) and any("svml" in target and "exp" in target for target in calls)


def test_a_precompiled_binary_with_and_without_a_run(runtime):
    result = runtime.record("binary", runtime.binary, "", "included_loop:64")
    rows = result.rows("annotate", "--all-kernels", "--view", "builds")
    assert {row["function"] for row in rows if row["size"]} == NAMES
    assert [(r["function"], r["samples"] > 100) for r in rows if r["ran"]] == [
        ("included_loop", True)
    ]

    json = runtime.cardprof.json
    alone = json("annotate", "--binary", runtime.binary, "--all-kernels", "--view", "builds")
    assert {key: row["size"] for key, row in headers(alone).items()}.items() <= {
        (row["function"], row["variant"]): row["size"] for row in rows
    }.items()
    assert {name for name, _ in headers(alone)} == NAMES
    source = ("--source", KERNELS / "loops.cl")
    rows = json("annotate", "--binary", runtime.binary, "own_loop", *source)["rows"]
    assert any((row["source"] or "").endswith("// hot") for row in rows)


def test_llvm_ir_has_the_kernel_and_not_its_neighbours(runtime):
    pytest.importorskip("llvmlite", reason="needs cardprof[ir]")
    text = "\n".join(r["instruction"] for r in runtime.result.rows("annotate", "own_loop", "--ir"))
    assert text.startswith("define") and "@own_loop(" in text and "llvm.fmuladd" in text
    assert "never_run" not in text


def test_damaged_files_of_pocl_are_named_in_a_note(tmp_path):
    result = Runtime("pocl", tmp_path).result
    for bitcode in (tmp_path / "cache").rglob("program.bc"):
        bitcode.write_bytes(b"damaged")
    assert "PoCL's cache in" in result.notes("annotate", "--all-kernels", "--ir")

    # Opening a result repairs its index, so this damage comes while it is open.
    with closing(Result(result.path, tmp_path / "home")) as opened:
        for path in [*tmp_path.rglob("included_loop.so"), *result.path.glob("index/0/files/*")]:
            if b"_pocl_kernel_included_loop" in path.read_bytes():
                path.unlink()
                path.write_bytes(b"damaged")
        notes = " ".join(annotation.of_all_kernels(opened, Selection()).notes)
    assert "Kernels of included_loop.so may be missing" in notes
    assert "own_loop.so" not in notes


def test_damaged_binaries_are_refused_or_read(runtime, tmp_path):
    whole = runtime.binary.read_bytes()
    (tmp_path / "cut").write_bytes(whole[: len(whole) // 2])
    fails = runtime.cardprof.fails
    assert "truncated" in fails("annotate", "--binary", tmp_path / "cut", "--all-kernels")
    assert "no program binary" in fails("annotate", "--binary", KERNELS / "loops.cl", "own_loop")

    @given(st.integers(0, 500), st.binary(max_size=8), st.integers(0, len(whole)))
    def survives(at, junk, end):
        with suppress(DamagedFile):
            damaged = (whole[:at] + junk + whole[at + len(junk) :])[:end]
            assert all(piece.content in damaged for piece in pieces_of(damaged))

    survives()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_ptx_is_split_into_its_kernels(cardprof, tmp_path, line_end):
    (tmp_path / "two.cl").write_text(
        "__attribute__((noinline)) float half_of(float x) { return x / 2; }\n"
        "kernel void first(global float *a) { *a = half_of(*a); }\n"
        "kernel void second(global int *a) { *a = 12345; }\n"
    )
    flags = ("--target=nvptx64-nvidia-nvcl", "-O1", "-S", "-o", "-")
    ptx = tool("clang-15", *flags, tmp_path / "two.cl").encode()
    (tmp_path / "two.bin").write_bytes(ptx.replace(b"\n", line_end) + b"\0\0")
    rows = cardprof.json("annotate", "--binary", "two.bin", "--all-kernels")["rows"]
    first, second = (
        "\n".join(row["instruction"] for row in rows if row["function"] == name)
        for name in ("first", "second")
    )
    assert "mul" in first and "12345" not in first
    assert "12345" in second and "half_of" not in second
    assert rows[0]["architecture"].startswith("PTX for sm_")


def test_spirv_is_shown_as_text(cardprof, tmp_path):
    (tmp_path / "empty.txt").write_text(
        'OpCapability Kernel\nOpEntryPoint Kernel %f "empty"\n%void = OpTypeVoid\n'
        "%type = OpTypeFunction %void\n%f = OpFunction %void None %type\n%start = OpLabel\n"
        "OpReturn\nOpFunctionEnd\n"
    )
    tool("spirv-as", "empty.txt", "-o", "empty.spv", cwd=tmp_path)
    rows = cardprof.json("annotate", "--binary", "empty.spv", "empty", "--ir")["rows"]
    assert [row["instruction"].split()[-1] for row in rows[-2:]] == ["OpReturn", "OpFunctionEnd"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_captured_source_is_numbered_as_the_compiler_does(end):
    text = end.join(["\ufeffone\f", "#line 10", "ten", '# 1 "b.cl"', "first", ""])
    assert _numbered(text.encode()) == {"": {1: "one\f", 10: "ten"}, "b.cl": {1: "first"}}

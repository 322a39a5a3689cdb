"""`compile` gives the vendors' own figures for absent chips, and `annotate` lists its binaries."""

import os
import re
import shutil
import subprocess

import pytest

from cardprof.common.errors import CardprofError
from cardprof.queries.answer import answer
from cardprof.queries.code import AnnotateBinary
from support import needs
from support.damage import damaged
from support.opencl import runtime
from support.product import BIN
from support.sweeps import MATMUL, cuda_root, with_ocloc

SOURCE = needs.PROGRAMS / "kernels/resources.cl"
BUILD = (SOURCE, "-DFACTOR=3")
AMD = (
    "--target=amdgcn-amd-amdhsa",
    "--rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode",
)
pytestmark = pytest.mark.runtimes


@pytest.fixture
def cardprof(cardprof):
    cardprof.env |= with_ocloc() | {"CUDA_HOME": str(cuda_root())}
    return cardprof


def compiled(cardprof, *arguments, **options):
    rows = cardprof.json("compile", *arguments, **options)["rows"]
    return {row["name"].partition("(")[0]: row for row in rows}


def output_of(cardprof, *command):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    words = list(map(str, command))
    return subprocess.run(
        words, cwd=cardprof.folder, env=cardprof.env, check=True, **streams
    ).stdout


@pytest.mark.parametrize("chip, most_waves", [("gfx90a", 8), ("gfx1030", 16)])
def test_amds_figures_are_those_of_clangs_assembly(cardprof, chip, most_waves):
    rows = compiled(cardprof, *BUILD, "-DHELD=300", "--target", f"amd:{chip}")
    words = (*AMD, f"-mcpu={chip}", "-O3", "-S", "-o-", *BUILD, "-DHELD=300")
    listing = output_of(cardprof, needs.tool("clang-15"), *words)
    names = re.findall(r"\.amdhsa_kernel (\w+)", listing)
    assert sorted(names) == sorted(rows) == ["greedy", "plain", "tiled"]
    for name, part in zip(names, listing.split("; Kernel info:")[1:], strict=True):
        said = {key: int(n) for key, n in re.findall(r"; (\w+): (\d+)", part.partition("PGM")[0])}
        assert rows[name]["registers"] == said.get("TotalNumVgprs", said["NumVgprs"])
        assert rows[name]["private_bytes"] == said["ScratchSize"]
        assert rows[name]["shared_bytes"] == said["LDSByteSize"]
        assert rows[name]["occupancy"] == said["Occupancy"] / most_waves
    assert rows["plain"]["spill_bytes"] == 0 and rows["tiled"]["shared_bytes"] == 4096
    assert rows["plain"]["simd_width"] == (64 if chip == "gfx90a" else 32)
    assert chip == "gfx90a" or rows["greedy"]["spill_bytes"] > 0


@pytest.mark.parametrize("chip", ["dg2", "skl"])
def test_intels_figures_are_those_of_oclocs_older_format(cardprof, chip):
    rows = compiled(cardprof, *BUILD, "-DHELD=200", "--target", f"intel:{chip}")
    options = f"-DFACTOR=3 -DHELD=200 -I{SOURCE.parent}"
    words = ("-device", chip, "-options", options, "-output", "k", "-output_no_suffix")
    log = output_of(
        cardprof, "ocloc", "compile", "-file", SOURCE, "--format", "patchtokens", *words
    )
    name, width, registers = re.search(
        r"kernel (\w+) +compiled SIMD(\d+) allocated (\d+)", log
    ).groups()
    assert (rows[name]["simd_width"], rows[name]["registers"]) == (int(width), int(registers))
    assert [each for each in rows if rows[each]["spill_bytes"]] == [name] == ["greedy"]
    assert rows["tiled"]["shared_bytes"] == 4096 and rows["plain"]["occupancy"] == 1
    listed = cardprof.json("annotate", "--binary", "k", "--all-kernels", "--view", "builds")["rows"]
    assert {r["function"]: r["size"] for r in listed} == {
        n: r["code_bytes"] for n, r in rows.items()
    }


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
def test_nvidias_figures_are_those_of_ptxas(cardprof, compiler):
    words = (MATMUL / "matmul.cu", "-DTILE=64", "-DROWS=64")
    nvcc = cuda_root() / "bin/nvcc"
    log = output_of(
        cardprof, nvcc, "-cubin", "-arch=sm_86", "-Xptxas=-v", "-maxrregcount=32", *words
    )
    cardprof.env["PATH"] = f"{BIN}:/usr/bin:/bin"
    if compiler == "nvrtc":
        (home := cardprof.folder / "cuda").mkdir()
        (home / "lib").symlink_to(cuda_root() / "lib")
        cardprof.env["CUDA_HOME"] = str(home)
    more = ("--target=nvidia:sm_86", "--options=--maxrregcount=32", "--local=64")
    row = compiled(cardprof, *words, *more)["matmul"]
    assert f"Used {row['registers']} registers" in log and row["shared_bytes"] == 32768
    assert f"{row['spill_bytes']} bytes spill stores" in log and row["spill_bytes"] > 0
    assert row["occupancy"] == 3 * 64 / 1536  # Three blocks fit in an SM's 100 KB.


@pytest.mark.parametrize("target", ["intel:dg2", "intel:tgllp", "amd:gfx90a", "nvidia:sm_90"])
def test_a_kept_binary_is_listed_beside_its_source(cardprof, target):
    rows = compiled(cardprof, *BUILD, "--target", target, "-o", "k.bin")
    assert rows["tiled"]["shared_bytes"] == 4096
    listed = cardprof.json("annotate", "--binary", "k.bin", "--all-kernels")["rows"]
    assert {row["function"] for row in listed} == {"plain", "tiled"}
    assert not any(row["instruction"].startswith(".byte") for row in listed)
    text = cardprof.run("annotate", "--binary", "k.bin", "plain").stdout
    assert "resources.h:2  return x * x * FACTOR;" in text and "resources.cl:5  for (" in text
    assert "starts loop 0" in text and "scalar" not in text


@pytest.mark.parametrize("target", ["intel:dg2", "amd:gfx90a"])
def test_a_binary_that_a_program_loaded_is_listed_from_its_result(cardprof, compile_c, target):
    """A stand-in for the vendor's runtime gives the binary as that of any build."""
    if "amd" in target:
        cardprof.run("compile", *BUILD, "--target", target, "-o", "k.bin")
    else:  # The runtime calls each source by a number.
        shutil.copy(SOURCE, cardprof.folder / "1")
        words = ("-device", "dg2", "-options", f"-g -DFACTOR=3 -I{SOURCE.parent}", "-file", "1")
        output_of(cardprof, "ocloc", *words, "-output", "k", "-output_no_suffix")
        (cardprof.folder / "k").rename(cardprof.folder / "k.bin")
    program = compile_c("opencl_foreign_binary.c", "-lOpenCL")
    result = cardprof.record("--env=CARDPROF_KEEP_BINARIES=1", "--", program, "k.bin", SOURCE)
    text = result.invoke("annotate", "--all-kernels").stdout
    assert ("s_endpgm" if "amd" in target else "EOT") in text
    assert "tile[get_local_id(0)] = a[get_global_id(0)];" in text


def test_damaged_binaries_give_a_listing_or_one_message(cardprof):
    cardprof.run("compile", *BUILD, "--target=intel:dg2,amd:gfx90a", "-o", "k.bin")
    ends = set()
    for path in (cardprof.folder / f"k.{each}.bin" for each in ("intel-dg2", "amd-gfx90a")):
        whole = path.read_bytes()
        for seed in range(12):
            path.write_bytes(damaged(whole, seed))
            try:
                ends.add(bool(answer(None, AnnotateBinary(binary=path, all_kernels=True)).rows))
            except CardprofError:
                ends.add("refused")
    assert ends >= {True, "refused"}


def test_targets_stand_side_by_side_and_one_failure_spares_the_rest(cardprof):
    targets = ("--target=opencl", "--target=AMD:gfx90a", "--target=intel:abacus")
    done = cardprof.run("compile", *BUILD, *targets, "--format=csv", status=1)
    assert "ocloc does not know the chip abacus" in done.stderr
    assert len(re.findall(r"^tiled,.*,4096,.*(?:opencl|amd:gfx90a)", done.stdout, re.M)) == 2
    assert "resources.h:2:" in cardprof.fails("compile", SOURCE, "--target=amd:gfx90a")
    assert "VENDOR:CHIP" in cardprof.fails("compile", SOURCE, "--target=dg2", status=2)


def test_spirv_compiles_where_the_compiler_takes_it(cardprof, tmp_path):
    (module,) = needs.fetched("examples").rglob("add-vectors-64.spv")
    assert compiled(cardprof, module, "--target=intel:pvc")["sum"]["code_bytes"] > 0
    on_cpu = compiled(cardprof, module, "--target=opencl", env=runtime("intel", tmp_path)[1])
    assert on_cpu["sum"]["simd_width"] >= 4
    assert "do not take SPIR-V" in cardprof.fails("compile", module, "--target=nvidia:sm_90")


def test_a_missing_compiler_gets_its_packages_name(cardprof):
    (folder := cardprof.folder / "bin").mkdir()
    os.symlink(shutil.which("env"), folder / "env")
    for target, package in {"intel:dg2": "intel-opencl-icd", "amd:gfx90a": "clang-15"}.items():
        words = ("compile", *BUILD, "--target", target)
        assert package in cardprof.fails(*words, env={"PATH": str(folder)})


def test_awkward_names_stay_text(cardprof):
    (folder := cardprof.folder / "a b,$(touch x)'").mkdir()
    (folder / "size.h").write_text("#define SIZE 8\n")
    (folder / "k.cu").write_text(
        '#include "size.h"\ntemplate <class A, class B> struct Two { A a; B b; };\n'
        "__global__ void k(T *t) { __shared__ T s[SIZE]; s[threadIdx.x] = *t; __syncthreads();"
        "*t = s[1]; }"
    )
    row = compiled(cardprof, folder / "k.cu", "-DT=Two<int, int>", "--target=nvidia:sm_90")["k"]
    assert row["shared_bytes"] == 64 and not list(cardprof.folder.rglob("x"))
    for name in ("resources.cl", "resources.h"):
        shutil.copy(SOURCE.with_name(name), folder)
    words = (folder / "resources.cl", "-DFACTOR=(1 + 2)", "--target=intel:dg2,amd:gfx90a,opencl")
    assert len(cardprof.json("compile", *words)["rows"]) == 6

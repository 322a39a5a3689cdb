"""Code has the name that its author gave it, whatever compilers, linkers and runtimes did to it."""

import os
import shutil
import subprocess

import pytest

from support import needs
from support.binaries import NO_BUILD_ID, tool
from support.product import assert_three_to_one

pytestmark = pytest.mark.slow

FOLDED = """#include "spin.h"
__attribute__((noinline)) void idle(double ms) { SPIN(ms); }
__attribute__((noinline)) void in_use(double ms) { SPIN(ms); }
__attribute__((noinline)) void spare(double ms) { SPIN(ms); }
int main(int argc, char **argv) {
    if (argc > 5) idle(1);
    if (argc == 2) spare(50);
    in_use(150);
    return 0;
}
"""
REGION = """#include "spin.h"
static void compute(double ms) {
    #pragma omp parallel num_threads(2)
    { SPIN(ms); }
}
int main(int argc, char **argv) { compute(argc * 80); }
"""


def hottest(result, *arguments):
    return result.rows("report", *arguments)[0]


def without_index(result):
    shutil.rmtree(result.path / "index")
    shutil.rmtree(result.cardprof.home / "cache", ignore_errors=True)
    return result


def folded(compile_c, linker, *flags, compiler="cc"):
    needs.tool(f"ld.{linker}")
    folding = ("-O2", "-ffunction-sections", f"-fuse-ld={linker}", "-Wl,--icf=all")
    return compile_c(FOLDED, *folding, *flags, compiler=compiler)


@pytest.mark.parametrize(
    ("linker", "compiler", "form"),
    [("lld", "cc", "-gdwarf-5"), ("gold", "cc", "-gdwarf-4"), ("lld", "clang-15", "-gsplit-dwarf")],
)
def test_folded_code_has_the_name_and_lines_that_its_call_meant(
    cardprof, compile_c, tmp_path, monkeypatch, linker, compiler, form
):
    monkeypatch.chdir(tmp_path)
    flags = ["-fno-ipa-icf"] if compiler == "cc" else []
    result = cardprof.record("--", folded(compile_c, linker, form, *flags, compiler=compiler))
    row = hottest(result, "--group-by", "function,line")
    assert (row["function"], row["where"], row["line"]) == (
        "in_use",
        "same code as idle and 1 more",
        3,
    )
    listed = result.rows("annotate", "in_use")
    assert max(listed, key=lambda row: row["samples"])["line"] == 3


def test_folded_code_is_named_after_all_that_may_have_run(cardprof, compile_c, tmp_path):
    program = folded(compile_c, "lld", "-fno-ipa-icf")
    (folder := tmp_path / "debug").mkdir()
    tool("objcopy", "--only-keep-debug", program, folder / "program.debug")
    tool("objcopy", "--strip-debug", program)
    result = cardprof.record("--", program, "both")
    assert hottest(result)["function"] == "idle or in_use or spare"
    assert hottest(result, "--function", "spare")["function"] == "idle or in_use or spare"
    result.resolve("--search-dir", folder)
    assert hottest(result)["function"] == "in_use or spare"
    shutil.rmtree(folder)
    assert hottest(without_index(result))["function"] == "in_use or spare"


def test_the_aliases_of_one_function_are_not_taken_for_folded_ones(cardprof, compile_c):
    source = """#include "spin.h"
    APART void __impl_work(double ms) { SPIN(ms); }
    void work(double) __attribute__((weak, alias("__impl_work")));
    int main(void) { work(100); }"""
    needs.tool("ld.lld")
    row = hottest(cardprof.record("--", compile_c(source, "-fuse-ld=lld")))
    assert (row["function"], row["where"]) == ("work", "")


@pytest.mark.parametrize(
    ("compiler", "flags", "name"),
    [
        ("cc", ["-O2"], "compute (OpenMP region 0, line 3)"),
        ("cc", ["-g0"], "compute (OpenMP region 0)"),
        ("clang-15", ["-O2"], "compute (OpenMP region 0, line 3)"),
        ("clang-15", ["-O0", "-fno-pie", "-no-pie"], "compute (OpenMP region 0, line 4)"),
    ],
)
def test_an_openmp_region_has_its_function_and_line(cardprof, compile_c, compiler, flags, name):
    if compiler != "cc":
        needs.file("/usr/lib/llvm-15/lib/libomp.so")
    result = cardprof.record("--", compile_c(REGION, "-fopenmp", *flags, compiler=compiler))
    for spelling in ("compute", "compute._omp_fn.0"):
        assert hottest(result, "--function", spelling)["function"] == name


def test_fortran_has_its_modules(cardprof, tmp_path):
    tool("gfortran", "-O1", "-g", "-fopenmp", needs.PROGRAMS / "regions.f90", cwd=tmp_path)
    result = cardprof.record("--", tmp_path / "a.out", env={"OMP_NUM_THREADS": "1"})
    region = "solver::solve (OpenMP region 0, line 7)"
    assert hottest(result)["function"] == region
    assert hottest(result, "--function", "__solver_MOD_solve")["function"] == region


@pytest.mark.parametrize(("way", "flags"), [("remap", []), ("refill", [NO_BUILD_ID])])
def test_code_that_a_program_moves_keeps_its_name(cardprof, compile_c, way, flags):
    result = cardprof.record("--", compile_c("moved_code.c", *flags), way, 300)
    assert result.by()["moved"] > 0.8 * result.user_share()
    assert not result.by("module")["[replaced]"]


def test_moved_code_that_is_no_longer_the_files_gets_a_reason(cardprof, compile_c):
    result = cardprof.record("--", compile_c("moved_code.c"), "change", 200)
    top = result.rows("why")[0]
    assert top["reason"].startswith("replaced:") and top["share"] > 0.8 * result.user_share()


def test_code_that_was_moved_before_the_session_keeps_its_name(cardprof, compile_c, spawn):
    process = spawn([compile_c("moved_code.c"), "remap", 60_000], stdout=subprocess.PIPE)
    process.stdout.readline()
    result = cardprof.record("--pid", process.pid, "--duration", 0.3)
    assert hottest(result)["function"] == "moved"


def test_a_process_whose_main_thread_has_exited_is_named(cardprof, compile_c, spawn):
    source = """#include <pthread.h>
    #include <stdio.h>
    #include "spin.h"
    APART void *work(void *leader) {
        pthread_join((pthread_t)leader, 0);
        puts("gone"), fflush(stdout);
        SPIN(60000);
        return 0;
    }
    int main(void) {
        pthread_t thread;
        pthread_create(&thread, 0, work, (void *)pthread_self());
        pthread_exit(0);
    }"""
    process = spawn([program := compile_c(source, "-pthread")], stdout=subprocess.PIPE)
    process.stdout.readline()
    program.unlink()  # So the file, too, can be reached only through the living thread.
    result = cardprof.record("--pid", process.pid, "--duration", 0.3)
    assert hottest(result)["function"] == "work"


def test_why_says_that_no_line_of_a_perf_map_could_be_read(cardprof, compile_c, tmp_path):
    (tmp_path / "saved").mkdir()
    result = cardprof.record("--", compile_c("jit.c"), "map", "private")
    (saved,) = (tmp_path / "saved").glob("perf-*.map")
    saved.write_text(saved.read_text(), encoding="utf-16")
    result.resolve("--search-dir", f"dynamic={saved.parent}")
    reason = result.rows("why")[0]["reason"]
    assert f"{saved.name}: no line of it could be read" in reason and "UTF-16" in reason


def test_pocls_lines_are_in_the_program(cardprof, compile_c, tmp_path):
    needs.opencl()
    icd = needs.file("/etc/OpenCL/vendors/pocl.icd")
    variables = {"OCL_ICD_VENDORS": str(icd), "POCL_CACHE_DIR": str(tmp_path / "pocl")}
    program = compile_c("opencl_three_to_one.c", "-lOpenCL")
    result = cardprof.record("--", program, 1000, "-DOTHER", env=variables)
    rows = result.rows("report", "--group-by", "line", "--module", "[Dynamic]")
    files = {row["file"] for row in rows if row["samples"] and row["line"]}
    assert files == {"<program of heavy>", "<program of light>"}


@pytest.mark.runtimes
def test_rusticls_kernels_have_their_opencl_names(cardprof, compile_c):
    needs.opencl()
    folder = needs.fetched("rusticl") / f"usr/lib/{os.uname().machine}-linux-gnu"
    variables = {
        "OCL_ICD_VENDORS": str(folder / "libRusticlOpenCL.so.1"),
        "RUSTICL_ENABLE": "llvmpipe",
        "MESA_SHADER_CACHE_DISABLE": "true",
    }
    program = compile_c("opencl_three_to_one.c", "-lOpenCL")
    result = cardprof.record("--", program, 10_000, env=variables)
    assert_three_to_one(result.by("function", "--module", "[Dynamic]"), least=0.99, within=0.06)

"""Kernels are named while their machine code stays what it is without cardprof."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cardprof.symbols.code.program_binary import Form, pieces_of
from cardprof.symbols.elf import elf_file
from cardprof.symbols.elf.elf_file import ElfFile
from cardprof.symbols.elf.symbol_table import functions_of
from cardprof.symbols.jit.gdb import code_sections
from support import needs, opencl

pytestmark = pytest.mark.slow

KERNELS = needs.PROGRAMS / "kernels"
LOOPS = ("source", KERNELS / "loops.cl", f"-I {KERNELS}")


@pytest.fixture
def build(compile_c):
    needs.opencl()
    return lambda name: compile_c(f"opencl_{name}.c", "-lOpenCL", "-pthread", name=name)


@pytest.fixture
def intel(tmp_path):
    return opencl.runtime("intel", tmp_path)[1]


def assert_each_program_is_named(result, count):
    samples = +result.by("function", "--module", "[Dynamic]", measure="samples")
    assert set(samples) == {f"brief_{number:02d}" for number in range(count)}
    # They do the same work, so one that was given another's samples would stand out.
    assert max(samples.values()) < 3 * sum(samples.values()) / count


@pytest.mark.runtimes
@pytest.mark.parametrize(
    ("way", "count"), [("release", 60), ("threads", 24), ("callback", 6), ("link", 6)]
)
def test_short_lived_programs_at_one_address_keep_their_names(cardprof, build, intel, way, count):
    assert_each_program_is_named(
        cardprof.record("--", build("brief"), count, way, env=intel), count
    )


@pytest.mark.runtimes
def test_a_kernel_is_named_when_its_process_is_killed_right_after_it(cardprof, build, intel):
    result = cardprof.record("--", "sh", "-c", '"$0" 1 kill; true', build("brief"), env=intel)
    assert_each_program_is_named(result, 1)


@pytest.mark.runtimes
def test_a_prepared_server_names_its_short_lived_programs(cardprof, build, intel, spawn):
    printed = subprocess.check_output([cardprof.bin / "cardprof-agent", "--print-env"], text=True)
    prepared = dict(line.split("=", 1) for line in printed.splitlines())
    assert not {"CL_CONFIG_USE_VTUNE", "NUMBA_ENABLE_PROFILING"} & prepared.keys()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    server = spawn([build("brief"), 20, "wait"], env=os.environ | intel | prepared, **pipes)
    server.stdout.readline()
    client = f"cd /proc/{server.pid}; echo >fd/0; until grep -q zombie status; do sleep 0.1; done"
    result = cardprof.record("--pid", server.pid, "--while", "--", "sh", "-c", client)
    assert_each_program_is_named(result, 20)


def code_of_binary(path):
    (image,) = [piece.content for piece in pieces_of(path.read_bytes()) if piece.form == Form.ELF]
    return [image[section.offset :][: section.size] for _, section in code_sections(image)]


@pytest.mark.runtimes
def test_only_jit_lines_changes_intels_code(cardprof, build, intel, tmp_path):
    def command(name):
        return program, *LOOPS, "own_loop:64", f"save:{tmp_path / name}"

    program = build("loops")
    subprocess.run(command("alone"), env=os.environ | intel, check=True)
    plain = cardprof.record("--", *command("plain"), env=intel)
    lines = cardprof.record("--jit-lines", "--", *command("lines"), env=intel)
    alone = code_of_binary(tmp_path / "alone")
    assert code_of_binary(tmp_path / "plain") == alone != code_of_binary(tmp_path / "lines")

    rows = plain.rows("annotate", "own_loop")
    assert sum(row["samples"] for row in rows if row["loop"]) > 100
    builds = plain.rows("annotate", "--all-kernels", "--view", "builds")
    assert [row["function"] for row in builds if row["ran"]] == ["own_loop"]
    assert "record --jit-lines" in plain.notes("annotate", "own_loop")
    assert "CL_CONFIG_USE_VTUNE" not in plain.notes()
    assert any(row["line"] for row in lines.rows("annotate", "own_loop"))
    assert "CL_CONFIG_USE_VTUNE was set" in lines.notes()


@pytest.mark.runtimes
def test_numba_is_named_beside_opencl_and_gets_lines_on_request(cardprof, intel, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""\
import numba, pyopencl
pyopencl.Program(pyopencl.create_some_context(False), "kernel void k() {}").build()
@numba.njit
def churn(n):
    x = 0
    for i in range(n): x = (x * 31 + i) % 1009
    return x
churn(100_000_000)
print(numba.config.DEBUGINFO_DEFAULT)""")
    command = ("--", needs.fetched("intel") / "bin/python", script)
    plain = cardprof.record(*command, env=intel)
    assert plain.process.stdout == "0\n"
    name, share = plain.by("function", "--module", "[Dynamic]").most_common(1)[0]
    assert "churn" in name and share > 0.95
    assert "record --jit-lines" in plain.notes("annotate", name)
    lines = cardprof.record("--jit-lines", *command, env=intel)
    assert lines.by("line", "--module", "[Dynamic]").most_common(1)[0][0] == 6


def work_group_functions(cache):
    """Returns the bytes of each function that PoCL runs, by its work-group size and kernel."""
    found = {}
    for path in Path(cache).glob("*/*/*/*/*.so"):
        file = ElfFile(path)
        for symbol in functions_of(file, elf_file.SHT_DYNSYM).all():
            if symbol.name.endswith(b"_workgroup"):
                code = file.read(file.offset_of(symbol.start), symbol.end - symbol.start)
                found[path.parts[-2:]] = code
    return found


BUILD_AND_TELL = """
import sys, pyopencl as cl
context = cl.create_some_context(interactive=False)
program = cl._cl._Program(context, sys.argv[1])
program._build(options=sys.argv[2].encode())
print(repr(program.get_build_info(context.devices[0], cl.program_build_info.OPTIONS)))
"""


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("kernel void k(global int *a) { *a = 1; }", ""),
        ("kernel void k(global int *a) { *a = N; }", "-D N=2"),
        ("#if __has_attribute(overloadable)\nkernel void k() {}\n#endif", ""),
        ('#include "word.h"\nkernel void k(global int *a) { *a = overloadable; }', "-I ."),
    ],
)
def test_a_program_does_not_notice_that_pocl_is_asked_for_lines(
    cardprof, tmp_path, source, options
):
    (tmp_path / "word.h").write_text("constant int overloadable = 1;")
    variables = opencl.runtime("pocl", tmp_path / "cache")[1]
    command = (sys.executable, "-c", BUILD_AND_TELL, source, options)
    recorded = cardprof.record("--", *command, env=variables).process.stdout
    assert recorded == f"{options!r}\n"


def test_pocls_lines_change_neither_its_code_nor_its_output(cardprof, build, tmp_path):
    command = (build("loops"), *LOOPS)
    variables = {name: opencl.runtime("pocl", tmp_path / name)[1] for name in ("alone", "recorded")}
    launches = ("own_loop:64", "included_loop:64")
    subprocess.run([*command, *launches], env=os.environ | variables["alone"], check=True)
    # The second run compiles its kernel from the program in PoCL's cache.
    for launch in launches:
        script = ("sh", "-c", '"$@" 2>&1', "sh", *command, launch)
        result = cardprof.record("--", *script, env=variables["recorded"])
        assert result.process.stdout == ""
        assert any(row["line"] for row in result.rows("annotate", launch.partition(":")[0]))
    alone = work_group_functions(tmp_path / "alone")
    assert len(alone) == 2 and work_group_functions(tmp_path / "recorded") == alone

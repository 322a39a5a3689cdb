"""A program sees exactly its vendor's libOpenCL, also while a stand-in traces the calls."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.agent.launch.opencl import OpenclShim
from cardprof.agent.processes.users import User

VENDOR = """
int clGetPlatformIDs(unsigned room, void *platforms, unsigned *count) { *count = 7; return 0; }
int clImportMemoryARM(void) { return 42; }
int vendor_variable = 5;
static unsigned at_start;
__attribute__((constructor)) static void start(void) { clGetPlatformIDs(0, 0, &at_start); }
unsigned vendor_saw(void) { return at_start; }
"""
VERSIONS = """
OPENCL_1.0 { global: clGetPlatformIDs; local: *; };
VENDOR_2 { global: clImportMemoryARM; vendor_*; } OPENCL_1.0;
"""
PROGRAM = r"""
#include <dlfcn.h>
#include <stdio.h>
int clGetPlatformIDs(unsigned, void *, unsigned *), clImportMemoryARM(void), vendor_saw(void);
extern int vendor_variable, clSVMAlloc(void) __attribute__((weak));
int main(void) {
    unsigned count;
    clGetPlatformIDs(0, 0, &count);
    printf("%u %d %d %d %d\n", count, clImportMemoryARM(), vendor_variable, vendor_saw(),
           clSVMAlloc != 0);
    void *library = dlopen("libOpenCL.so.1", RTLD_NOW);
    const char *names[] = {"clGetPlatformIDs", "clImportMemoryARM", "clFinish", "clInitLayer"};
    for (int i = 0; i < 4; i++)
        printf("%s %d %d %d %d\n", names[i], !!dlsym(library, names[i]),
               !!dlsym(RTLD_DEFAULT, names[i]), !!dlvsym(library, names[i], "OPENCL_1.0"),
               !!dlvsym(library, names[i], "VENDOR_2"));
    printf("%d\n", dlopen("libOpenCL.so", RTLD_NOW) == library);
}
"""


@pytest.fixture
def vendor(compile_c, tmp_path):
    """Builds a vendor's library of one kind, and returns its folder."""

    def build(kind):
        (folder := tmp_path / "lib").mkdir()
        flags = ["-shared", "-fPIC"]
        if kind == "versioned":
            (script := tmp_path / "versions").write_text(VERSIONS)
            flags.append(f"-Wl,--version-script={script}")
        source = VENDOR
        if kind == "empty":
            compile_c(VENDOR, *flags, name="lib/libdriver.so")
            flags += [f"-L{folder}", "-Wl,--no-as-needed", "-ldriver", "-Wl,-rpath,$ORIGIN"]
            source = "int unused;"
        compile_c(source, *flags, "-Wl,-soname,libOpenCL.so.1", name="lib/libOpenCL.so.1")
        if kind != "versioned":
            (folder / "libOpenCL.so").symlink_to("libOpenCL.so.1")
        return folder

    return build


def linked(compile_c, folder, *flags):
    libraries = sorted(path for path in folder.glob("lib*.so*") if not path.is_symlink())
    names = [f"-l:{path.name}" for path in libraries]
    return compile_c(PROGRAM, f"-L{folder}", "-Wl,--no-as-needed", *names, "-ldl", *flags)


@pytest.mark.parametrize(
    ("kind", "binding"), [("plain", "lazy"), ("versioned", "now"), ("empty", "lazy")]
)
def test_a_program_sees_the_vendors_exports_and_no_others(
    cardprof, compile_c, vendor, kind, binding
):
    folder = vendor(kind)
    program = linked(compile_c, folder, f"-Wl,-z,{binding}")
    command = ("sh", "-c", '"$0" 2>&1; echo "$LD_LIBRARY_PATH" >path', program)
    variables = {"LD_LIBRARY_PATH": str(folder)}
    alone = subprocess.check_output(command, env=os.environ | variables, cwd=folder, text=True)
    assert alone.startswith("7 42 5 7 0\n") and "clFinish 0 0 0 0" in alone
    result = cardprof.record("--", *command, env=variables)
    assert result.process.stdout == alone
    assert [row["name"] for row in result.rows("kernels", "--api")] == ["clGetPlatformIDs"]
    stand_ins, rest = (cardprof.folder / "path").read_text().strip().split(":", 1)
    assert rest == str(folder) and not Path(stand_ins).exists()


def test_python_opens_the_vendors_library_by_its_other_name(cardprof, vendor):
    script = """
import ctypes
library, count = ctypes.CDLL("libOpenCL.so"), ctypes.c_uint()
library.clGetPlatformIDs(0, None, ctypes.byref(count))
print(count.value, library.clImportMemoryARM(), hasattr(library, "clFinish"))"""
    variables = {"LD_LIBRARY_PATH": str(vendor("plain"))}
    result = cardprof.record("--", sys.executable, "-c", script, env=variables)
    assert result.process.stdout == "7 42 False\n"
    assert result.rows("kernels", "--api")[0]["name"] == "clGetPlatformIDs"


def test_a_program_with_an_rpath_runs_and_is_told_how_to_be_traced(cardprof, compile_c, vendor):
    folder = vendor("versioned")
    program = linked(compile_c, folder, f"-Wl,--disable-new-dtags,-rpath,{folder}")
    result = cardprof.record("--", program)
    assert result.process.stdout == subprocess.check_output(program, text=True)
    assert "--enable-new-dtags" in result.notes("kernels")


@pytest.mark.parametrize("damaged", ["program", "lib/libOpenCL.so.1"])
def test_a_damaged_file_still_gets_the_layer(compile_c, vendor, tmp_path, damaged):
    linked(compile_c, vendor("versioned"), "-Wl,--enable-new-dtags,-rpath,$ORIGIN/lib")

    def choose():
        shim = OpenclShim(lambda _: None, User.current())
        try:
            return shim.variables({b"PATH": b"."}, b"program", bytes(tmp_path))
        finally:
            shim.close(has_survivors=False)

    assert choose().keys() == {b"OPENCL_LAYERS", b"LD_LIBRARY_PATH"}
    whole = (tmp_path / damaged).read_bytes()
    tables = st.integers(0, 2000) | st.integers(len(whole) - 2000, len(whole))

    @given(tables | st.integers(0, len(whole)), st.binary(min_size=1, max_size=8))
    def check(offset, data):
        (tmp_path / damaged).write_bytes(whole[:offset] + data + whole[offset + len(data) :])
        assert b"OPENCL_LAYERS" in choose()

    check()

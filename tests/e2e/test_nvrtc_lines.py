"""What `--jit-lines` loads makes the real NVRTC put lines and source into its cubins."""

import os
import subprocess

import pytest

from cardprof.common.native import native_path
from support import needs
from support.sweeps import cuda_root

pytestmark = pytest.mark.runtimes
SOURCE = """#include "twice.h"
extern "C" __global__ void scale(float *out) {
    out[threadIdx.x] = twice(out[threadIdx.x]);  // "größer" ??/ \\ 7
}  // No line end follows."""
HEADER = "__device__ float twice(float x) {\r\n    return x * x + 2;\r\n}\r\n"


@pytest.fixture(scope="module", params=["linked", "looked up"])
def compiler(request, tmp_path_factory):
    program, library = tmp_path_factory.mktemp("nvrtc") / "compile", cuda_root() / "lib"
    flags = [f"-Wl,-rpath,{library},--disable-new-dtags,--no-as-needed", library / "libnvrtc.so.13"]
    flags += ["-DLOOK_UP"] if request.param == "looked up" else []
    subprocess.run(["cc", needs.PROGRAMS / "nvrtc_client.c", *flags, "-o", program], check=True)

    def cubin(name, source, *options, is_audited=True):
        audit = {"LD_AUDIT": str(native_path("libcardprof_nvrtc.so"))} if is_audited else {}
        command = [program, name, source, HEADER, "-arch=sm_90", *options]
        return subprocess.check_output(command, env=os.environ | audit)

    return cubin


def listing(cardprof, cubin):
    (cardprof.folder / "k.cubin").write_bytes(cubin)
    return cardprof.json("annotate", "--binary", "k.cubin", "scale")["rows"]


@pytest.mark.parametrize("name", ["", "/gone/k.cu"])
@pytest.mark.parametrize("options", [(), ("-lineinfo",), ("-rdc=true",)])
def test_source_that_was_only_in_memory_is_listed(cardprof, compiler, name, options):
    rows = listing(cardprof, compiler(name, SOURCE, *options))
    assert {SOURCE.split("\n")[2], "    return x * x + 2;"} <= {row["source"] for row in rows}


def test_the_instructions_stay_the_same(cardprof, compiler):
    cubins = (compiler("k.cu", SOURCE, is_audited=each) for each in (False, True))
    plain, audited = ([row["instruction"] for row in listing(cardprof, each)] for each in cubins)
    assert plain == audited and any(each.startswith("FFMA") for each in plain)


def test_nameless_programs_are_different_files(cardprof, compiler):
    listings = (listing(cardprof, compiler("", text)) for text in (SOURCE, SOURCE + " "))
    first, second = ({row["file"] for row in rows if row["line"] == 3} for rows in listings)
    assert first and first.isdisjoint(second)


def test_a_line_directive_names_its_part(cardprof, compiler):
    rows = listing(cardprof, compiler("", '#line 40 "mine.py"\n' + SOURCE))
    assert ("mine.py", 42, SOURCE.split("\n")[2]) in {
        (os.path.basename(row["file"] or ""), row["line"], row["source"]) for row in rows
    }

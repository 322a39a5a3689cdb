"""The libraries that are loaded into programs fit any program, on any card."""

import re
import subprocess
from pathlib import Path

import pytest

from cardprof.common.native import native_path
from support import needs

ENTRY_POINTS = {
    "collector": "Initialize|NotifyEvent|__itt_api_init|cardprof_(begin|end)_range",
    "cuda": "InitializeInjection(Nvtx2|NvtxExtension)?",
    "java": "Agent_On(Load|Attach)",
    "jvmti": "cardprof_start_jvmti",
    "nvrtc": "la_(version|objopen|symbind64)",
    "opencl": "clGetLayerInfo|clInitLayer(WithProperties)?|clDeinitLayer",
    "opencl_stand_in": r"cl[A-Z]\w+|OPENCL_[\d.]+",
    "python": "",
}
NOT_SHIMS = {"compare", "decoder", "exchange", "import", "ring"}


def shim(name):
    return native_path(f"libcardprof_{name}.so")


def output_of(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=True, **options)
    return done.stdout + done.stderr


def test_every_shim_is_checked():
    built = Path(shim("python")).parent.glob("libcardprof_*.so")
    assert {path.stem.removeprefix("libcardprof_") for path in built} - NOT_SHIMS == {*ENTRY_POINTS}


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_shim_exports_only_its_entry_points(name):
    listed = output_of(needs.tool("nm"), "--dynamic", "--defined-only", shim(name))
    exported = [line.split()[-1].partition("@")[0] for line in listed.splitlines()]
    assert [symbol for symbol in exported if not re.fullmatch(ENTRY_POINTS[name], symbol)] == []


@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_a_shim_needs_nothing_that_glibc_2_17_lacks(name):
    """If it needs a function of libpthread or libdl, add that to agent/shims/old_glibc/."""
    listed = output_of(needs.tool("nm"), "--dynamic", "--undefined-only", shim(name))
    versions = re.findall(r"(\w+)@GLIBC_2\.(\d+)", listed)
    assert [symbol for symbol, minor in versions if int(minor) > 17] == []
    dynamic = output_of(needs.tool("readelf"), "--dynamic", shim(name))
    libraries = re.findall(r"Shared library: \[(.*)\]", dynamic)
    assert [each for each in libraries if not re.match(r"lib(c|dl|pthread)\.so|ld-", each)] == []


@pytest.mark.parametrize("name", sorted({*ENTRY_POINTS} - {"java"}))  # That one links nothing.
def test_the_real_glibc_2_17_binds_every_symbol_of_a_shim(name):
    needs.machine("x86_64")
    (folder,) = needs.fetched("glibc2.17").glob("*/sysroot/lib64")
    variables = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
    said = output_of(folder / "ld-2.17.so", "--library-path", folder, shim(name), env=variables)
    assert f"libc.so.6 => {folder}" in said
    assert not re.search("undefined symbol|not found|not defined", said), said

"""What a bundle holds."""

import os
import re
import tarfile

import pytest

from cardprof.common.native import native_path
from support import bundles
from support.binaries import tool

pytestmark = pytest.mark.runtimes


@pytest.fixture(scope="module", params=["amd64", "arm64"])
def top(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    with tarfile.open(bundles.written(request.param, folder)) as archive:
        archive.extractall(folder / "unpacked")
    (top,) = (folder / "unpacked").iterdir()
    return top


def test_nothing_needs_more_than_glibc_2_17(top):
    binaries = [p for p in top.rglob("*") if p.is_file() and p.read_bytes()[:4] == b"\x7fELF"]
    assert top / "bin/cardprof-agent" in binaries
    versions = re.findall(r"GLIBC_2\.(\d+)", tool("readelf", "--version-info", *binaries))
    assert max(map(int, versions)) == 17


def exported(library):
    return tool("nm", "--dynamic", "--defined-only", "--format=just-symbols", library).split()


def test_its_shims_export_what_the_usual_ones_do_and_have_build_ids(top):
    shims = list(top.glob("lib/packages/cardprof/_native/*.so"))
    assert len(shims) > 5
    for shim in shims:
        assert exported(shim) == exported(native_path(shim.name)), shim.name
        assert "Build ID" in tool("readelf", "--notes", shim)


def test_it_runs_where_it_is_unpacked_whatever_the_environment(top):
    if ("amd64" in top.name) != (os.uname().machine == "x86_64"):
        pytest.skip("the card's tests run this one")
    hostile = {"PYTHONHOME": "/nowhere", "PYTHONPATH": "/nowhere"}
    assert str(top) in tool(str(top / "bin/cardprof-agent"), "--print-env", env=hostile)

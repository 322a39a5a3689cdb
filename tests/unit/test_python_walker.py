"""The walker of CPython's frames, against each version's headers and its own tracebacks."""

import json
import re
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cardprof.results.python.codes import UNKNOWN_FRAMES, PythonCodes
from cardprof.symbols.model import Kind
from support import needs, python
from support.processes import compile_into

SOURCES = needs.ROOT / "agent/shims/python"


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    files = [SOURCES / f"{n}.c" for n in ("codes", "frames", "lines", "objects", "this_process")]
    flags = ("-shared", "-fPIC", f"-I{SOURCES}", *files)
    return compile_into(tmp_path_factory.mktemp("walker"), "python/walker.c", *flags)


@python.each_version
def test_the_offsets_are_those_of_the_versions_own_headers(compile_c, version):
    printer = compile_c("python_layout.c", "-O0", "-w", f"-I{python.headers(version)}")
    theirs = re.findall(r"(\w+) = (\d+)", subprocess.check_output([printer], text=True))
    source = (SOURCES / "layouts.h").read_text()
    of_version = re.search(rf"\[{version[2:]}\] = {{(.*?)}}", source, re.S)[1]
    of_all = re.search(r"enum {\n(.*?)}", source, re.S)[1]
    assert sorted(re.findall(r"(\w+) = (\d+)", of_version + of_all)) == sorted(theirs)


@python.each_version
def test_the_frames_are_those_that_python_itself_reports(walker, version):
    command = [python.interpreter(version), python.PROGRAMS / "walks.py", walker]
    found = json.loads(subprocess.check_output(command))
    assert found["wrong"][:1] == []
    assert found["compared"] > 700
    assert found["method"] == ["Base.method", "Derived"]
    assert found["class_method"] == "Base.make"
    assert found["thread"][-1] == "Thread._bootstrap"
    assert any(name.endswith("sleeper") for name in found["thread"])
    # With wrong bytes in what it read, it survived, and some walks ended early.
    assert found["damaged_depths"][0] < 2 <= found["damaged_depths"][-1]


def description(key, name, path, first_line=1):
    return struct.pack("<QIHH", key, first_line, len(name), len(path)) + name + path


def test_a_description_may_follow_the_first_use_of_its_key():
    codes = PythonCodes()
    module = codes.module(1000)
    assert (module.name, module.why.reason[:5]) == (UNKNOWN_FRAMES, "lost:")
    names = (b"step", b"Model.step", b"step")
    codes.describe(b"".join(description(1000, name, b"/app/net/__init__.py") for name in names))
    assert (module.name, module.function, module.why) == ("net/__init__.py", "Model.step", None)


def test_namesakes_are_told_apart_by_folder_or_line():
    codes = PythonCodes()
    places = [(b"/a/x/util.py", 1), (b"/b/x/util.py", 1), (b"/c.py", 3), (b"/c.py", 9), (b"/d", 1)]
    for key, (path, line) in enumerate(places, 1000):
        codes.describe(description(key, b"load", path, line))
    codes.tell_namesakes_apart()
    shown = [codes.module(key).where for key in range(1000, 1005)]
    assert shown == ["a/x", "b/x", "line 3", "line 9", ""]


@given(st.binary(max_size=60), st.integers(0, 40))
def test_damaged_descriptions_spoil_no_earlier_one(garbage, kept):
    codes = PythonCodes()
    codes.describe(
        description(1000, b"f", b"a.py") + description(1001, b"g", b"b.py")[:kept] + garbage
    )
    codes.tell_namesakes_apart()
    assert codes.module(1000).function == "f"
    assert codes.module(1).kind == Kind.MARK

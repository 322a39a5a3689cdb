"""What the index makes of a result that release 0.1.0 recorded.

Its program started `setsid sleep 3` in the background. The user had the word "swordfish" in
JAVA_TOOL_OPTIONS, NODE_OPTIONS, POCL_EXTRA_BUILD_FLAGS and OPENCL_LAYERS.
"""

import gzip
import shutil

import pyarrow.parquet
import pytest

from cardprof.common import chunks
from support import needs
from support.product import Cardprof, Recording

SECRET = b"swordfish"


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    cardprof = Cardprof(tmp_path_factory.mktemp("released"))
    path = shutil.copytree(needs.ROOT / "tests/data/released_result", cardprof.new_path())
    with (path / "raw/0.chunks").open("rb") as raw:
        assert sum(chunks.unpack(chunk).count(SECRET) for chunk, _ in chunks.read_frames(raw)) == 4
    return Recording(cardprof, path)


def test_info_and_the_index_have_only_what_cardprof_added_to_variables(result):
    shown = result.invoke("info", "--format", "json").stdout_bytes
    assert b" NODE_OPTIONS=--perf-prof " in shown and b"-XX:+PreserveFramePointer" in shown
    stored = [file.read_bytes() for file in (result.path / "index").rglob("*") if file.is_file()]
    assert stored and not any(SECRET in content for content in (shown, *stored))


@pytest.mark.parametrize("form", ["html", "parquet", "perfetto", "pprof", "speedscope", "folded"])
def test_no_export_has_the_users_part_of_a_variable(result, tmp_path, form):
    result.invoke("export", "--format", form, "-o", output := tmp_path / "export")
    if form == "parquet":
        tables = map(pyarrow.parquet.read_table, output.rglob("*.parquet"))
        content = repr([(table.to_pylist(), table.schema.metadata) for table in tables]).encode()
    else:
        content = output.read_bytes()
    if form == "pprof":
        content = gzip.decompress(content)
    assert b"dash" in content and SECRET not in content


def test_the_daemon_is_named_though_the_agent_did_not_list_it(result):
    (survivor,) = result.rows("info")[0]["survivors"]
    assert (survivor["name"], survivor["fate"]) == ("sleep", "unknown")
    assert f"sleep (pid {survivor['pid']}) outlived the program" in result.notes("report")

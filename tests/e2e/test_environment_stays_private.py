"""A result holds what cardprof added to the program's environment, and nothing of the user's."""

import pytest

from cardprof.common.runtimes.added import added_by_cardprof
from cardprof.proto.raw_pb2 import Chunk
from cardprof.results.raw import chunks_between, records_of
from support import needs
from support.services import Agent

LISTS = {
    "JAVA_TOOL_OPTIONS": "-Ddb.password=swordfish",
    "NODE_OPTIONS": "--title=swordfish",
    "POCL_EXTRA_BUILD_FLAGS": "-DKEY=swordfish",
    "LD_LIBRARY_PATH": "/swordfish:/opt/swordfish",
    "OPENCL_LAYERS": "/swordfish.so",
}
OLD_JAVA_OPTIONS = (
    "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit"
    " -XX:+PreserveFramePointer -XX:-MethodFlushing"
)


def test_the_users_values_reach_the_program_and_not_the_result(cardprof):
    variables = LISTS | {"CARDPROF_CUPTI": "/swordfish/libcupti.so", "TOKEN": "swordfish"}
    result = cardprof.record("--", "env", env=variables)
    seen = dict(line.partition("=")[::2] for line in result.process.stdout.splitlines())
    for name, value in variables.items():
        assert seen[name].endswith(value)
    assert "JAVA_TOOL_OPTIONS=" in result.notes()
    assert "swordfish" not in result.notes()
    raw = result.path / "raw/0.chunks"
    chunks = [chunk for chunk, _ in chunks_between(raw, 0, raw.stat().st_size)]
    stored = "".join(str(records_of(chunk)) for chunk in chunks if chunk.source == Chunk.RECORDS)
    assert "JAVA_TOOL_OPTIONS=" in stored
    assert "swordfish" not in stored


@pytest.mark.parametrize(
    ("added", "users"),
    [
        (f"JAVA_TOOL_OPTIONS={OLD_JAVA_OPTIONS}", " -Ddb.password=swordfish"),
        ("JAVA_TOOL_OPTIONS=-XX:+PreserveFramePointer '-agentpath:/a b/libcardprof_java.so'", ""),
        ("JAVA_TOOL_OPTIONS=", "-Dunknown=form"),
        ("NODE_OPTIONS=--perf-prof", " --title='a\nb'"),
        ("POCL_EXTRA_BUILD_FLAGS=-g", " -DKEY=swordfish"),
        ("LD_LIBRARY_PATH=/cardprof/_native/opencl", ":/home/me:/opt"),
        ("OPENCL_LAYERS=/cardprof/_native/libcardprof_opencl.so", ":/mine.so"),
        ("CARDPROF_SESSION=cardprof-0123", ""),
    ],
)
def test_the_users_part_is_cut_from_the_variables_of_older_results(added, users):
    assert added_by_cardprof((added + users).encode()) == added.encode()


@pytest.mark.runtimes
def test_javas_echo_of_the_users_options_is_not_stored_from_a_card(cardprof, spawn):
    """What a card's program prints is shown from the result, so it is what the result holds."""
    Agent(cardprof, spawn)
    options = ("--card", "card", "--env", "JAVA_TOOL_OPTIONS=-Ddb.password=swordfish")
    for name in ("_JAVA_OPTIONS", "JDK_JAVA_OPTIONS"):
        options += ("--env", f"{name}=-Dkey=swordfish")
    result = cardprof.record(*options, "--", needs.tool("java"), "-version")
    assert result.process.stderr.count("JAVA_OPTIONS: [hidden by cardprof]\n") == 2
    assert "Picked up JAVA_TOOL_OPTIONS: -XX:+PreserveFramePointer" in result.process.stderr
    assert "swordfish" not in result.process.stderr

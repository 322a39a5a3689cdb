"""A result holds what cardprof added to the program's environment, and nothing of the user's."""

import pytest

from cardprof.common.runtimes.added import added_by_cardprof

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
    files = [path for path in result.path.rglob("*") if path.is_file()]
    assert not [path for path in files if b"swordfish" in path.read_bytes()]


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

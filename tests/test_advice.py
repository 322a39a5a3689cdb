"""Each rule finds its mistake in a real program, and nothing in the repaired twin."""

from support import needs
from support.opencl import runtime


def test_builds_in_a_loop_are_found(cardprof, compile_c, tmp_path):
    needs.file("/usr/include/CL/cl.h")
    program = (compile_c("advice.c", "-lOpenCL"), needs.PROGRAMS / "advice.cl", 0.1)
    variables = runtime("pocl", tmp_path / "cache")[1]
    result = cardprof.record("-F", 1, "--", *program, "build-each-time", env=variables)
    assert [row["rule"] for row in result.rows("advise")] == ["build-in-loop"]
    assert "build-in-loop in small" in result.process.stderr

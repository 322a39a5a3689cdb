"""What the stack of a launch costs, with Python frames. It needs an OpenCL runtime."""

import sys
from pathlib import Path

from measuring import CARDPROF, HERE, run, scratch, verdict

_GOAL_NS = 3000
_PYTHON_CALLS = 20
# Every other function is called through C, as a framework's modules are.
_PROGRAM = f"""
import ctypes, functools
library = ctypes.CDLL("./launch_stacks.so")
def measure():
    cases = ((0, 0), (0, 1 << 20), (1, 0))
    times = [library.median_ns(kind, ctypes.c_size_t(size)) for kind, size in cases]
    print(library.native_frames(), *times)
f0 = measure
for n in range(1, {_PYTHON_CALLS}):
    callee = f"functools.partial(f{{n - 1}})" if n % 2 else f"f{{n - 1}}"
    exec(f"def f{{n}}(): return {{callee}}()")
f{_PYTHON_CALLS - 1}()
"""


def measured(result: str, *flags: str) -> list[int]:
    command = (CARDPROF, "record", "-q", "-F", 1, *flags, "-o", result, "--", sys.executable)
    return list(map(int, run(*command, "program.py").output.split()))


if __name__ == "__main__":
    with scratch():
        sources = (f"-I{HERE.parent}/tests/programs", HERE / "launch_stacks.c")
        run("cc", "-O2", "-shared", "-fPIC", *sources, "-lOpenCL", "-o", "launch_stacks.so")
        Path("program.py").write_text(_PROGRAM)
        frames, *with_stacks, backtrace_ns = measured("on")
        _, *without, _ = measured("off", "--no-launch-stacks")
        stack = f"a stack of {frames} native and {_PYTHON_CALLS + 1} Python frames"
        cases = (stack, "the same, after 1 MiB of other work")
        for case, on_ns, off_ns in zip(cases, with_stacks, without, strict=True):
            figure = f"{on_ns - off_ns:,} ns"
            if case == stack:
                figure += f", {(on_ns - off_ns) / backtrace_ns:.2f} times glibc's backtrace"
            verdict(case, figure, on_ns - off_ns <= _GOAL_NS, "at most 3 µs")

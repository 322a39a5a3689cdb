"""Runtimes that compile code, and the switch that makes each announce it.

The agent sets these variables for a program that it launches. The host quotes them as the fix
when a process that it did not launch announced nothing.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass

COLLECTOR_LIBRARY = "libcardprof_collector.so"
COLLECTOR_VARIABLES = ("INTEL_LIBITTNOTIFY64", "INTEL_JIT_PROFILER64")
# Shims map their logs as code, so that the side band shows the agent where they are.
COLLECTOR_LOG = b"/memfd:cardprof-code-log"
TRACE_LOG = b"/memfd:cardprof-trace-"  # And the session's name.
SHIM_LOGS = (COLLECTOR_LOG, TRACE_LOG)
SESSION_VARIABLE = "CARDPROF_SESSION"
KEEP_BINARIES_VARIABLE = "CARDPROF_KEEP_BINARIES"  # Also from a runtime that must compile them.

OPENCL_LIBRARY = "libcardprof_opencl.so"
OPENCL_FRONT = "opencl/libOpenCL.so.1"  # It stands in for a loader without layers,
LOADER_VARIABLE = "CARDPROF_OPENCL_LOADER"  # which this names.

NAMING = "names its code"


@dataclass(frozen=True)
class Runtime:
    name: str
    file_name: str  # A pattern for the file whose mapping shows that the runtime is loaded.
    variables: Mapping[str, str]
    effect: str = ""  # How the switch may change what is measured.
    is_option_list: bool = False  # The value is added to the user's instead of yielding to it.
    uses_collector: bool = False
    litter: tuple[str, ...] = ()  # Patterns of the files that the switch leaves behind.
    own_flag: str = ""  # On a command line, this means that the user wants those files.
    purpose: str = NAMING


RUNTIMES = (
    Runtime(
        "Intel's OpenCL runtime",
        r"libintelocl\.so.*",
        {"CL_CONFIG_USE_VTUNE": "True"},
        "it changes the generated code: long kernels run up to 10% slower, tiny ones 2-3 times",
        uses_collector=True,
    ),
    Runtime(
        "PoCL",
        r"libpocl[-.].*",
        {"POCL_EXTRA_BUILD_FLAGS": "-g"},
        "their code stays the same, but LLVM may print harmless complaints about `!dbg`",
        is_option_list=True,
        purpose="gives its kernels lines",
    ),
    Runtime(
        "numba",
        r"libllvmlite\.so",
        {"NUMBA_ENABLE_PROFILING": "1"},
        "it compiles with debug information, which can change inlining",
        uses_collector=True,
    ),
    Runtime(
        "oneDNN", r"lib(dnnl|torch_cpu)\.so.*", {"ONEDNN_JIT_PROFILE": "1"}, uses_collector=True
    ),
    Runtime(
        "node",
        r"node(js)?|libnode\.so.*",
        {"NODE_OPTIONS": "--perf-prof"},
        "V8 then logs each function that it compiles, and does not move code",
        is_option_list=True,
        litter=("jit-{pid}.dump", "isolate-*-{pid}-v8.log"),
        own_flag=r"--(perf[-_]|prof|log).*",
    ),
    Runtime(
        "Java",
        r"libjvm\.so",
        {
            # The map is written once, at exit, so no address may be reused before then.
            "JAVA_TOOL_OPTIONS": "-XX:+IgnoreUnrecognizedVMOptions -XX:+UnlockDiagnosticVMOptions"
            " -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer -XX:-MethodFlushing"
        },
        "compiled methods keep a frame pointer, and are never freed",
        is_option_list=True,
        litter=("/tmp/perf-{pid}.map",),
        own_flag=r"-XX:\+DumpPerfMapAtExit",
    ),
    Runtime(
        "Python",
        r"(lib)?python3\.(1[2-9]|[2-9]\d).*",
        {"PYTHONPERFSUPPORT": "1"},
        "each Python call then goes through a trampoline, which makes calls slower",
        litter=("/tmp/perf-{pid}.map",),
        own_flag=r"(-X)?perf",
    ),
)

_ANY = re.compile("|".join(f"(?P<r{i}>{r.file_name})" for i, r in enumerate(RUNTIMES)).encode())


def runtime_of(path: bytes) -> Runtime | None:
    match = _ANY.fullmatch(path.rpartition(b"/")[2])
    return RUNTIMES[int(match.lastgroup[1:])] if match and match.lastgroup else None

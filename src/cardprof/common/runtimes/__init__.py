"""Runtimes that compile code, and the switch that makes each announce it.

The agent sets these variables for a program that it launches. The host quotes them as the fix
when a process that it did not launch announced nothing.
"""

import re

from cardprof.common.runtimes import kernel_compilers, languages
from cardprof.common.runtimes.runtime import Runtime

COLLECTOR_LIBRARY = "libcardprof_collector.so"
COLLECTOR_VARIABLES = ("INTEL_LIBITTNOTIFY64", "INTEL_JIT_PROFILER64")
# Shims map their logs as code, so that the side band shows the agent where they are.
COLLECTOR_LOG = b"/memfd:cardprof-code-log"
TRACE_LOG = b"/memfd:cardprof-trace-"  # And the session's name.
PYTHON_LOG = b"/memfd:cardprof-python-"  # Likewise.
SAVED_LAUNCH_LOG = b"/memfd:cardprof-launch-"  # Likewise.
SHIM_LOGS = (COLLECTOR_LOG, TRACE_LOG, PYTHON_LOG, SAVED_LAUNCH_LOG)
SESSION_VARIABLE = "CARDPROF_SESSION"
PREPARED_VARIABLE = "CARDPROF_PREPARED"
PREPARED_NAME = b"prepared"  # A prepared process's logs have it in place of a session's name.
KEEP_BINARIES_VARIABLE = "CARDPROF_KEEP_BINARIES"  # Also from a runtime that must compile them.

OPENCL_LIBRARY = "libcardprof_opencl.so"
LOADER_VARIABLE = "CARDPROF_OPENCL_LOADER"  # Names a loader that the agent would not find.

RUNTIMES = kernel_compilers.RUNTIMES + languages.RUNTIMES
_ANY = re.compile("|".join(f"(?P<r{i}>{r.file_name})" for i, r in enumerate(RUNTIMES)).encode())


def runtime_of(path: bytes) -> Runtime | None:
    """Returns the runtime that a mapped file belongs to, if it is one of those known."""
    match = _ANY.fullmatch(path.rpartition(b"/")[2])
    return RUNTIMES[int(match.lastgroup[1:])] if match and match.lastgroup else None

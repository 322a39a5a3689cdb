"""Keeps the user's environment out of what results store, show and export."""

import re
from collections.abc import Iterable

# cardprof puts its part first in each of these lists. Older results hold the user's after it.
_ADDED_PARTS = {
    b"JAVA_TOOL_OPTIONS": (
        rb"-XX:\+IgnoreUnrecognizedVMOptions -XX:\+UnlockDiagnosticVMOptions"
        rb" -XX:\+DumpPerfMapAtExit -XX:\+PreserveFramePointer( -XX:-MethodFlushing)?"
        rb"|-XX:\+PreserveFramePointer"
        rb"( -XX:\+StartAttachListener| '?-agentpath:.*?/libcardprof_java\.so(=launched)?'?)?"
    ),
    b"NODE_OPTIONS": rb'--perf-prof( --perf_prof( --require "[^"]*/_native/node/preload\.cjs")?)?',
    b"POCL_EXTRA_BUILD_FLAGS": rb"-g",
    b"LD_LIBRARY_PATH": rb"[^:]*",
    b"OPENCL_LAYERS": rb"[^:]*",
}
_OTHER_ECHOES = re.compile(rb"(Picked up (?:_JAVA_OPTIONS|JDK_JAVA_OPTIONS): )[^\r\n]+")


def added_by_cardprof(variable: bytes) -> bytes:
    """Returns a NAME=VALUE of a result's header without the user's part of the value.

    A variable that holds only what cardprof added comes back unchanged.
    """
    name, _, value = variable.partition(b"=")
    if name not in _ADDED_PARTS:
        return variable
    added = re.match(_ADDED_PARTS[name], value)
    return name + b"=" + (added[0] if added else b"")


def without_echo(output: bytes, variables: Iterable[bytes]) -> bytes:
    """Returns a program's output without the user's options, which every JVM prints as it starts.

    `variables` are whole NAME=VALUEs. Of JAVA_TOOL_OPTIONS among them, cardprof's part stays.
    """
    echo = b"Picked up JAVA_TOOL_OPTIONS: "
    for variable in variables:
        name, _, value = variable.partition(b"=")
        if name == b"JAVA_TOOL_OPTIONS":
            added = added_by_cardprof(variable).partition(b"=")[2]
            output = output.replace(echo + value, echo + added)
    return _OTHER_ECHOES.sub(rb"\1[hidden by cardprof]", output)

"""Reads what `ptxas -v` says of each kernel. NVRTC's and OpenCL's build logs have the same text."""

import re

from cardprof.proto.trials_pb2 import Resources

_ENTRY = re.compile(r"Compiling entry function '([^']+)'")


def resources(log: str) -> dict[str, Resources]:
    """Returns the resources of each kernel, by its mangled name."""
    parts = _ENTRY.split(log)
    found = {}
    for name, text in zip(parts[1::2], parts[2::2], strict=True):
        own = text.partition(f"Function properties for {name}")[2]
        if used := re.search(r"Used (\d+) registers(.*)", text):
            found[name] = Resources(
                registers=int(used[1]),
                shared_bytes=_bytes_of("smem", used[2]),
                spill_bytes=_bytes_of("spill stores", own),
                private_bytes=_bytes_of("stack frame", own),
            )
    return found


def _bytes_of(what: str, text: str) -> int:
    found = re.search(rf"(\d+) bytes {what}", text)
    return int(found[1]) if found else 0

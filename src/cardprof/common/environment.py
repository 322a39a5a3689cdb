"""The environment that this process was given."""

from pathlib import Path


def original_environment() -> dict[bytes, bytes]:
    """As it was at exec. Python and cardprof add to `os.environ`; a program must not see that."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    return {name: value for name, _, value in (e.partition(b"=") for e in entries if e)}

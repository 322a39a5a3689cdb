"""The environment that this process's caller gave it, and what cardprof sets for itself."""

import os
from pathlib import Path

# agent/shims/entry/entry.c hides each PYTHON variable behind the first prefix, and may add
# variables of its own, whose names the second variable lists.
HIDDEN_PREFIX = b"CARDPROF_HIDDEN_"
ADDED_VARIABLE = b"CARDPROF_ADDED"


def original_environment() -> dict[bytes, bytes]:
    """Returns the environment as it was before Python, cardprof or its entry program started."""
    entries = Path("/proc/self/environ").read_bytes().split(b"\0")
    found = {name: value for name, _, value in (e.partition(b"=") for e in entries if e)}
    for name in found.pop(ADDED_VARIABLE, b"").split():
        found.pop(name, None)
    return {name.removeprefix(HIDDEN_PREFIX): value for name, value in found.items()}


def configure_grpc() -> None:
    """Keeps gRPC from writing to standard error, and has it resolve names as the system does.

    Its own resolver knows only DNS and /etc/hosts, so it misses names such as `card.local`. Call
    this before gRPC is imported.
    """
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_DNS_RESOLVER", "native")


def quieten_libraries() -> None:
    """Configures gRPC, and keeps numpy from starting threads that spin."""
    configure_grpc()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

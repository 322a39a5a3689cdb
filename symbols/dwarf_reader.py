"""The process in which `lines` has DWARF read: one JSON line in, one out."""

import resource
import signal
import sys

import msgspec
from symbolic.debuginfo import Archive

from cardprof.symbols.demangle import demangle
from cardprof.symbols.lines import Chain, Request
from cardprof.symbols.model import SourceFrame

_MAX_MEMORY_BYTES = 16 << 30


def _chains(request: Request) -> list[Chain]:
    table = next(Archive.open(request.path).iter_objects()).make_symcache()
    shared = None
    chains = []
    for address in request.addresses:
        relative = address - request.load_address
        frames = table.lookup(relative) if 0 <= relative < 1 << 32 else []
        names = [frame.symbol.encode() for frame in frames]
        if request.shared_path and not all(names[:-1]):
            from cardprof.symbols.dwz import SharedNames  # pyelftools is slow to import.

            shared = shared or SharedNames(request.path, request.shared_path)
            if len(inlined := shared.inlined_at(address)) == len(names) - 1:
                names[:-1] = inlined
        chain = tuple(
            SourceFrame(demangle(name), frame.full_path or "", frame.line)
            for name, frame in zip(names, frames, strict=True)
        )
        chains.append(chain if any(frame.file for frame in chain) else ())
    return chains


def main() -> None:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, hard))
    for line in sys.stdin.buffer:
        timeout_s, request = msgspec.json.decode(line, type=tuple[int, Request])
        signal.alarm(timeout_s)
        try:
            reply: str | list[Chain] = _chains(request)
        except Exception as error:
            reply = str(error).partition("\n")[0] or type(error).__name__
        signal.alarm(0)
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()

"""The process that reads DWARF. It answers each line of JSON on its input with one line."""

import mmap
import resource
import signal
import sys
from contextlib import suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import msgspec
from symbolic._lowlevel import ffi
from symbolic.debuginfo import Archive

from cardprof.symbols.dwarf.messages import Chain, Reply, Request
from cardprof.symbols.model import SourceFrame
from cardprof.symbols.naming.demangle import demangle

if TYPE_CHECKING:
    from cardprof.symbols.dwarf.gaps import DwarfGaps

_MAX_MEMORY_BYTES = 16 << 30


@lru_cache(1)
def _table(path: bytes, copy_number: int, *hidden_headers: int) -> Any:
    """Returns symbolic's table of a file. `copy_number` only serves as a key of the cache."""
    if not hidden_headers:
        return next(Archive.open(path).iter_objects()).make_symcache()
    with open(path, "rb") as file:
        image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    for at in hidden_headers:
        image[at : at + 4] = bytes(4)
    view = ffi.from_buffer(image)  # It must outlive the conversion.
    return next(Archive.from_bytes(view).iter_objects()).make_symcache()


@lru_cache(1)
def _gaps(path: bytes, copy_number: int, shared_path: bytes) -> "DwarfGaps | None":
    """Returns the reader of what symbolic leaves out, or None if it cannot open the file."""
    from cardprof.symbols.dwarf.gaps import DwarfGaps  # pyelftools is slow to import.

    with suppress(Exception):
        return DwarfGaps(path, shared_path)
    return None


def _chains(request: Request) -> list[Chain]:
    table = _table(request.path, request.copy_number, *request.hidden_headers)
    gaps = partial(_gaps, request.path, request.copy_number, request.shared_path)

    def chain_at(address: int) -> Chain:
        if not 0 <= (relative := address - request.load_address) < 1 << 32:
            return ()
        frames = table.lookup(relative)
        names = [frame.symbol.encode() for frame in frames]
        has_lines = any(frame.full_path for frame in frames)
        with suppress(Exception):  # What symbolic did read stands, whatever pyelftools makes of it.
            if not has_lines and (slow := gaps()) and (line := slow.line_at(address)):
                return (SourceFrame("", *line),)
            lacks_names = request.shared_path and not all(names[:-1])
            if (
                lacks_names
                and (slow := gaps())
                and len(found := slow.inlined_at(address)) == len(names) - 1
            ):
                names[:-1] = found
        pairs = zip(names, frames, strict=True) if has_lines else ()
        return tuple(SourceFrame(demangle(name), f.full_path or "", f.line) for name, f in pairs)

    return list(map(chain_at, request.addresses))


def _checksums(request: Request) -> dict[str, bytes]:
    gaps = _gaps(request.path, request.copy_number, request.shared_path)
    return gaps.checksums_at(request.addresses[0]) if gaps else {}


def main() -> None:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, hard))
    for line in sys.stdin.buffer:
        timeout_s, request = msgspec.json.decode(line, type=tuple[int, Request])
        signal.alarm(timeout_s)
        try:
            reply: Reply = (_checksums if request.wants_checksums else _chains)(request)
        except Exception as error:
            reply = str(error).partition("\n")[0] or type(error).__name__
        signal.alarm(0)
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()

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

from cardprof.symbols.dwarf.messages import Chain, Files, Question, Reply, Request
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
def _opened_gaps(encoded_files: bytes) -> "DwarfGaps | None":
    from cardprof.symbols.dwarf.gaps import DwarfGaps  # pyelftools and numpy are slow to import.

    with suppress(Exception):
        return DwarfGaps(msgspec.msgpack.decode(encoded_files, type=Files))
    return None


def _chains(request: Request) -> Reply:
    files, missing = request.files, set()
    table = _table(files.path, files.copy_number, *request.hidden_headers)
    gaps = partial(_opened_gaps, msgspec.msgpack.encode(files))

    def chain_at(address: int) -> Chain:
        if not 0 <= (relative := address - request.load_address) < 1 << 32:
            return ()
        if address in request.meant:
            with suppress(Exception):
                return slow.chain_in(request.meant[address], address) if (slow := gaps()) else ()
            return ()
        frames = table.lookup(relative)
        names = [frame.symbol.encode() for frame in frames]
        has_lines = any(frame.full_path for frame in frames)
        with suppress(Exception):  # What symbolic did read stands, even if the rest is damaged.
            if not has_lines and (slow := gaps()):
                chain = slow.chain_at(address)
                missing.update(slow.missing)
                return chain
            lacks_names = files.shared_path and not all(names[:-1])
            if lacks_names and (slow := gaps()):
                found = slow.functions_at(address)
                if len(found) == len(names):
                    names[:-1] = found[:-1]
        pairs = zip(names, frames, strict=True) if has_lines else ()
        return tuple(SourceFrame(demangle(name), f.full_path or "", f.line) for name, f in pairs)

    return Reply(chains=list(map(chain_at, request.addresses)), missing=sorted(missing))


def _answer(request: Request) -> Reply:
    if request.question == Question.CHAINS:
        return _chains(request)
    if not (gaps := _opened_gaps(msgspec.msgpack.encode(request.files))):
        return Reply(error="its sections cannot be read")
    match request.question:
        case Question.CHECKSUMS:
            return Reply(checksums=list(map(gaps.checksums_at, request.addresses)))
        case Question.CALLEES:
            return Reply(callees=list(map(gaps.callees_at, request.addresses)))
        case Question.FUNCTIONS:
            return Reply(functions=list(map(gaps.functions_at, request.addresses)))
        case Question.FIRST_LINES:
            return Reply(first_lines=list(map(gaps.first_line_at, request.addresses)))


def main() -> None:
    hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
    if hard == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, hard))
    for line in sys.stdin.buffer:
        timeout_s, request = msgspec.json.decode(line, type=tuple[int, Request])
        signal.alarm(timeout_s)
        try:
            reply = _answer(request)
        except Exception as error:
            reply = Reply(error=str(error).partition("\n")[0] or type(error).__name__)
        signal.alarm(0)
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.flush()


if __name__ == "__main__":
    main()

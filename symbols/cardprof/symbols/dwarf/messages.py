"""The messages to and from the process that reads DWARF, which must start without numpy."""

from msgspec import Struct

from cardprof.symbols.model import SourceFrame

Chain = tuple[SourceFrame, ...]  # Innermost first. Empty if nothing is known.
Reply = str | list[Chain] | dict[str, bytes]  # An error, the chains, or the checksums.


class Request(Struct):
    path: bytes
    addresses: list[int]
    load_address: int
    shared_path: bytes = b""  # dwz's common file.
    wants_checksums: bool = False
    # The offsets of headers' type fields that symbolic must read as 0.
    hidden_headers: list[int] = []
    copy_number: int = 0  # It changes whenever another file has been copied to `path`.

"""The messages to and from the process that reads DWARF, which must start without numpy."""

import enum

from msgspec import Struct

from cardprof.symbols.model import SourceFrame

Chain = tuple[SourceFrame, ...]  # Innermost first. Empty if nothing is known.


class Question(enum.Enum):
    """What is asked about each address. The reply has the answers in the field of this name."""

    CHAINS = "chains"
    CHECKSUMS = "checksums"
    CALLEES = "callees"
    FUNCTIONS = "functions"
    FIRST_LINES = "first_lines"


class Files(Struct):
    """A file with DWARF, and where the rest of its DWARF may be."""

    path: bytes
    shared_path: bytes = b""  # dwz's common file.
    split_files: list[bytes] = []  # Any `.dwo` and `.dwp` files that may be its.
    folders: list[bytes] = []  # Where else to look for a `.dwo`.
    copy_number: int = 0  # It changes whenever another file has been copied to `path`.


class Request(Struct):
    question: Question
    files: Files
    addresses: list[int]
    load_address: int
    # The offsets of headers' type fields that symbolic must read as 0.
    hidden_headers: list[int] = []
    meant: dict[int, str] = {}  # By address: the one of the folded functions whose chain is wanted.


class Reply(Struct, omit_defaults=True):
    error: str = ""
    chains: list[Chain] = []
    checksums: list[dict[str, bytes]] = []  # The MD5s of the unit's source files, by path.
    callees: list[list[bytes]] = []  # What the call with this return address names.
    functions: list[list[bytes]] = []  # Innermost first.
    first_lines: list[int] = []  # Of the function that starts here.
    missing: list[bytes] = []  # The `.dwo` files that were needed and not found.

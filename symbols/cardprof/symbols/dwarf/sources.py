"""Finds the text of the source files that debug information names, and checks that it is theirs."""

import hashlib
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from cardprof.symbols.search.candidates import Places

MAX_SOURCE_BYTES = 16 << 20
# An archive keeps no times, so it has the files that were newer than the code in this folder,
NEWER = "newer-source"
UNCHECKED = "unchecked-source"  # and those that nothing vouched for in this one.
PROGRAM = "<program>"  # What a listing calls the text that was given to clCreateProgramWithSource.

# What Intel's runtime and PoCL call that text, and what tables do.
_PROGRAM_NAMES = re.compile(r"\d+|tempfile[-_].*\.cl|CompileSource|<stdin>|<program.*>")
_LINE_DIRECTIVE = re.compile(r'\s*#\s*(?:line\s+)?(\d{1,9})(?:\s+"([^"]*)")?[\s\d]*')
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff")


def is_program(path: str) -> bool:
    """Returns whether a path only stands for the text of an OpenCL program."""
    return bool(_PROGRAM_NAMES.fullmatch(os.path.basename(path)))


@dataclass
class SourceFile:
    """The text of one source file, or the reason why it is missing."""

    name: str  # Short, for showing.
    lines: dict[int, str] = field(default_factory=dict)  # From 1. Empty if it was not found.
    path: Path | None = None  # The host's file, unless the result itself has the text.
    differs: bool = False  # The text may not be the one that was compiled.
    is_unchecked: bool = False  # Nothing shows whether it is.
    note: str = ""  # Why it is missing, differs or is unchecked, as a sentence.


@dataclass
class Captured:
    """What was read inside the program when it built this code."""

    program: Path | None = None
    program_name: str = ""  # If the build's options gave it one.
    includes: Mapping[str, Path] = field(default_factory=dict)
    embedded: Mapping[str, bytes] = field(default_factory=dict)  # Texts in the binary, by name.


@dataclass
class Evidence:
    """What can show whether a file is the one that was compiled."""

    checksum: Callable[[str], bytes | None] = lambda _: None  # A path's MD5, if the DWARF has one.
    stamp: Callable[[str], tuple[int, int] | None] = lambda _: None  # Or else its time and size.
    built_before: float = float("inf")  # In seconds, to compare with a file's time of change.
    # Only paths from one of the host's own binaries are taken as they stand. A card may name any.
    trusts_paths: bool = False


class SourceFinder:
    """Looks for source in what was captured, in the search directories, and on the host."""

    def __init__(self, places: Places, result: Path | None = None) -> None:
        self._places, self._result = places, result

    def find(self, path: str, captured: Captured, evidence: Evidence) -> SourceFile:
        """Returns the file that debug information calls `path`, without lines if it is missing."""
        return self._in_captured(path, captured) or self._on_host(path, evidence)

    def _in_captured(self, path: str, captured: Captured) -> SourceFile | None:
        name = os.path.basename(path)
        if embedded := _nearest(path, captured.embedded):
            return SourceFile(name, _numbered(captured.embedded[embedded])[""])
        if include := _nearest(path, captured.includes):
            content = _read(captured.includes[include])
            found = SourceFile(name, _numbered(content or b"")[""])
            copies = map(_read, (*self._beneath_directories(include), Path(include)))
            if next((copy for copy in copies if copy is not None), content) != content:
                found.note = f"{name} has changed since. It is shown as it was compiled."
            return found
        parts = _numbered(_read(captured.program) or b"") if captured.program else {}
        for content in captured.embedded.values():
            parts |= {file: lines for file, lines in _numbered(content).items() if file}
        if is_program(path) or _nearest(path, [captured.program_name]):
            shown = PROGRAM if is_program(path) else name
            missing = (
                "The program's source was not captured, as when it is built from a binary or "
                "before the recording. Give it with `--source FILE`."
            )
            return SourceFile(shown, parts.get("", {}), note="" if parts else missing)
        part = _nearest(path, parts)
        return SourceFile(name, parts[part]) if part else None

    def _on_host(self, path: str, evidence: Evidence) -> SourceFile:
        name, doubtful = os.path.basename(path) or path, None
        candidates = [(file, True) for file in self._beneath_directories(path)]
        if os.path.isabs(path):
            candidates.append((Path(path), evidence.trusts_paths))
        for candidate, is_allowed in candidates:
            if (content := _read(candidate)) is None:
                continue
            checksum, stamp = evidence.checksum(path), evidence.stamp(path)
            is_same = stamp == (int(candidate.stat().st_mtime), len(content))
            is_same = is_same or checksum in _checksums(content)
            if not (is_same or is_allowed):
                continue
            found = SourceFile(name, dict(enumerate(_split(content), 1)), candidate)
            if checksum and not is_same:
                found.note = f"{candidate} differs from the file that was compiled."
            elif not is_same and self._is_newer(candidate, evidence.built_before):
                found.note = f"{candidate} is newer than the code, so it may differ."
            found.differs = bool(found.note)
            if not (found.differs or is_same or self._is_original(candidate, path, evidence)):
                found.is_unchecked = True
                found.note = (
                    f"{candidate} may be another version than the one that was compiled: there is "
                    "no checksum, and it is not known to have been in place then."
                )
            if not found.differs:
                return found
            doubtful = doubtful or found
            if not checksum:  # Then nothing could show that a less likely file is the right one.
                break
        missing = f"No source for {path}: give its folder with `--search-dir source=DIR`."
        return doubtful or SourceFile(name, note=missing)

    def _is_newer(self, path: Path, time: float) -> bool:
        if self._result and path.is_relative_to(self._result):
            return NEWER in path.relative_to(self._result).parts
        return path.stat().st_mtime > time

    def _is_original(self, file: Path, compiled: str, evidence: Evidence) -> bool:
        """Returns whether the file is at the compiled path, and untouched since before the code.

        A copy or a move can keep an old time of change, but always renews the inode's.
        """
        if self._result and file.is_relative_to(self._result):
            return UNCHECKED not in file.relative_to(self._result).parts
        with suppress(OSError, ValueError):
            is_in_place = evidence.trusts_paths and file.samefile(compiled)
            return is_in_place and file.stat().st_ctime <= evidence.built_before
        return False

    def _beneath_directories(self, path: str) -> Iterator[Path]:
        """Yields the files that a prefix maps `path` to, and then those that end most like it."""
        whole = os.path.normpath(path)
        for folder in self._places.settings.dirs:
            prefix = os.path.normpath(folder.prefix).rstrip("/") + "/"
            if folder.prefix and whole.startswith(prefix):
                yield Path(folder.path, whole.removeprefix(prefix))
        name = os.fsencode(os.path.basename(whole))
        indexes = self._places.indexes("source")
        alike = [os.fsdecode(file) for index in indexes for file in index.by_name.get(name, ())]
        yield from map(Path, sorted(alike, key=lambda file: -_common_parts(file, whole)))


def _common_parts(first: str, second: str) -> int:
    """Returns how many components the two paths have in common at their ends."""
    pairs = zip(first.split("/")[::-1], second.split("/")[::-1], strict=False)
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def _nearest(path: str, known: Iterable[str]) -> str | None:
    """Returns the known path that ends most like `path`, or None if none has its file name."""
    whole = os.path.normpath(path)
    scores = {other: _common_parts(os.path.normpath(other), whole) for other in known if other}
    return max((other for other in scores if scores[other]), key=scores.__getitem__, default=None)


def _read(path: Path) -> bytes | None:
    with suppress(OSError, ValueError):
        # /proc's files claim to be empty, and some of them never end.
        if path.is_file() and (size := path.stat().st_size) <= MAX_SOURCE_BYTES:
            with path.open("rb") as file:
                return file.read(size)
    return None


def _checksums(content: bytes) -> set[bytes]:
    """Returns the text's MD5 with each kind of line end, since a checkout may change those."""
    plain = content.replace(b"\r\n", b"\n")
    forms = (content, plain, plain.replace(b"\n", b"\r\n"))
    return {hashlib.md5(form, usedforsecurity=False).digest() for form in forms}


def _split(content: bytes) -> list[str]:
    """Returns the lines as a compiler counts them, for which a form feed does not end one."""
    encoding = "utf-16" if content.startswith(_BYTE_ORDER_MARKS) else "utf-8-sig"
    whole = content.rstrip(b"\0") if encoding != "utf-16" else content
    lines = re.split(r"\r\n|\r|\n", whole.decode(encoding, "backslashreplace"))
    return lines if lines[-1] else lines[:-1]


def _numbered(content: bytes) -> dict[str, dict[int, str]]:
    """Returns the lines by the file and number that `#line` gives them. The text itself is ""."""
    files: dict[str, dict[int, str]] = {"": {}}
    file, number = "", 1
    for line in _split(content):
        if directive := _LINE_DIRECTIVE.fullmatch(line):
            file, number = directive[2] or file, int(directive[1])
        else:
            files.setdefault(file, {})[number] = line
            number += 1
    return files

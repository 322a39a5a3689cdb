"""Reads a kernel's file, and puts it into a job's folder with all that it includes."""

import hashlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cardprof.common.errors import CardprofError, UsageError
from cardprof.proto.trials_pb2 import Source

_LANGUAGES = {".cl": Source.OPENCL_C, ".spv": Source.SPIRV, ".cu": Source.CUDA}
_LANGUAGES |= {".opencl": Source.OPENCL_C, ".ocl": Source.OPENCL_C, ".cuh": Source.CUDA}
_SPIRV_MAGICS = (b"\x03\x02\x23\x07", b"\x07\x23\x02\x03")
_LARGEST, _MOST_INCLUDES = 64 << 20, 2000
_INCLUDE = re.compile(rb'(?:^|[\r\n]|\xef\xbb\xbf)[ \t]*#[ \t]*include[ \t]*["<]([^">\r\n\0]+)')
_TREE = "tree"  # In a job's folder: copies of included files, under their whole paths.


@dataclass
class KernelFile:
    name: str
    content: bytes
    language: "Source.Language.ValueType"
    options: list[str] = field(default_factory=list)
    include_dirs: list[Path] = field(default_factory=list)  # On this machine.
    includes: dict[Path, bytes] = field(default_factory=dict)  # The files in those that it needs.
    # The same two of a saved launch, whose files need not exist here.
    saved_dirs: list[Path] = field(default_factory=list)
    saved_includes: dict[Path, bytes] = field(default_factory=dict)

    @property
    def contents(self) -> list[bytes]:
        return [self.content, *self.includes.values(), *self.saved_includes.values()]

    def add_to(self, folder: Path, is_for_card: bool) -> Source:
        """Returns the job's entry for it. A card gets copies of what it includes."""
        source = Source(name=self.name, language=self.language, options=self.options)
        source.file = hashlib.sha256(self.content).hexdigest()[:32]
        (folder / source.file).write_bytes(self.content)
        if is_for_card:
            source.include_dirs.extend(_copied(folder, "", self.include_dirs, self.includes))
        else:
            source.include_dirs.extend(map(_as_text, self.include_dirs))
        source.include_dirs.extend(_copied(folder, "-saved", self.saved_dirs, self.saved_includes))
        return source


def read(path: Path, include_dirs: Sequence[Path], options: Iterable[str]) -> KernelFile:
    """Returns a file that a user has named. Its own folder is searched first for includes."""
    if path.is_dir():
        raise CardprofError(f"{path} is a folder; give a kernel's .cl, .cu or .spv file")
    content = _content(path)
    language = _LANGUAGES.get(path.suffix.lower())
    if content.startswith(_SPIRV_MAGICS):
        language = Source.SPIRV
    elif language is None or language == Source.SPIRV:
        raise CardprofError(f"{path} is not SPIR-V, and its name does not end in .cl or .cu")
    elif b"\0" in content:
        raise CardprofError(f"{path} is not text that a compiler reads; save it as UTF-8")
    else:
        content = content.removeprefix(b"\xef\xbb\xbf")
    if missing := [folder for folder in include_dirs if not folder.is_dir()]:
        raise CardprofError(f"-I {missing[0]} is not a folder")
    folders = list(dict.fromkeys(each.resolve() for each in (path.parent, *include_dirs)))
    includes = {} if language == Source.SPIRV else _includes(content, folders)
    name = os.fsencode(path).decode(errors="replace")
    return KernelFile(name, content, language, words_of(options), folders, includes)


def words_of(options: Iterable[str]) -> list[str]:
    try:
        return [word for text in options for word in shlex.split(text)]
    except ValueError as error:
        raise UsageError(f"--options: {str(error).lower()}") from None


def _content(path: Path) -> bytes:
    with path.open("rb") as file:
        if len(content := file.read(_LARGEST + 1)) > _LARGEST:
            raise CardprofError(f"{path} is larger than the limit of {_LARGEST >> 20} MiB")
    return content


def _includes(content: bytes, folders: list[Path]) -> dict[Path, bytes]:
    """Returns the files that any #include names, whether or not an #if leaves it out."""
    found: dict[Path, bytes] = {}
    pending = [(folders[0], content)]
    while pending and len(found) < _MOST_INCLUDES:
        beside, text = pending.pop()
        for name in map(os.fsdecode, _INCLUDE.findall(text)):
            paths = (Path(os.path.normpath(folder / name)) for folder in (beside, *folders))
            if (path := next(filter(os.path.isfile, paths), None)) and path not in found:
                found[path] = _content(path)
                pending.append((path.parent, found[path]))
    return found


def _copied(job: Path, ending: str, folders: list[Path], files: dict[Path, bytes]) -> Iterator[str]:
    """Copies files into the job's folder, and yields where these folders are in it."""

    def within(path: Path) -> Path:
        return Path(_TREE + ending, os.path.normpath(Path("/", path)).lstrip("/"))

    for path, content in files.items():
        (job / within(path)).parent.mkdir(parents=True, exist_ok=True)
        (job / within(path)).write_bytes(content)
    for folder in folders if files else ():
        (job / within(folder)).mkdir(parents=True, exist_ok=True)
        yield _as_text(within(folder))


def _as_text(path: Path) -> str:
    if not str(path).isprintable():
        raise CardprofError(f"a compiler cannot be given the folder {str(path)!r}; rename it")
    return str(path)

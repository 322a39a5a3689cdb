"""Turns a saved launch into what a sweep starts from."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from cardprof.common.errors import CardprofError
from cardprof.common.saved_launch import Kind
from cardprof.common.text import text
from cardprof.proto.trials_pb2 import Argument, Buffer, Source, Trial
from cardprof.results.saved_launch import SavedLaunch
from cardprof.workbench.inputs import Inputs
from cardprof.workbench.sources import KernelFile

_OPTION = re.compile(r'(?:-[DI]\s+)?(?:"[^"]*"|\S)+')


@dataclass
class Origin:
    """A saved launch. `trial` has its kernel, sizes and arguments."""

    file: KernelFile
    trial: Trial

    def replace_source(self, edited: KernelFile) -> None:
        """Takes another file, which gets the same options and may use the same includes."""
        edited.options = self.file.options + edited.options
        edited.saved_dirs, edited.saved_includes = self.file.saved_dirs, self.file.saved_includes
        self.file = edited

    def take_defines(self) -> dict[str, str]:
        """Removes the defines from the options, and returns them."""
        defines = [each[2:].partition("=") for each in self.file.options if each.startswith("-D")]
        self.file.options = [each for each in self.file.options if not each.startswith("-D")]
        return {n.strip(): value.strip('"') if equals else "1" for n, equals, value in defines}


def origin_of(launch: SavedLaunch, inputs: Inputs) -> Origin:
    dimensions, *sizes = launch.words(launch.of_kind(Kind.SIZES)[0], 10)
    offset, whole, local = (sizes[at : at + min(dimensions, 3)] for at in (0, 3, 6))
    trial = Trial(
        kernel=text(launch.only(Kind.KERNEL)),
        global_size=whole,
        global_offset=offset if any(offset) else (),
        local_size=local if all(local) else (),
        arguments=_arguments(launch, inputs),
    )
    return Origin(_file(launch), trial)


def _file(launch: SavedLaunch) -> KernelFile:
    il = launch.only(Kind.IL)
    content, language = (il, Source.SPIRV) if il else (launch.only(Kind.SOURCE), Source.OPENCL_C)
    file = KernelFile("<program>", content, language)
    directory = Path("/", os.fsdecode(launch.only(Kind.DIRECTORY).replace(b"\0", b"")))
    for option in _OPTION.findall(text(launch.only(Kind.OPTIONS).replace(b"\0", b""))):
        if option.startswith("-I"):
            file.saved_dirs.append(directory / option[2:].strip().strip('"'))
        else:
            file.options.append(option)
    for part in launch.of_kind(Kind.INCLUDE):
        path, _, included = launch.content(part).partition(b"\0")
        file.saved_includes[directory / os.fsdecode(path)] = included
    # The paths of the files are without links, which those of the options may have.
    file.saved_dirs += dict.fromkeys([directory, *(path.parent for path in file.saved_includes)])
    return file


def _arguments(launch: SavedLaunch, inputs: Inputs) -> list[Argument]:
    found: dict[int, Argument] = {}
    for part in launch.parts:
        argument = Argument(position=part.place)
        if part.kind == Kind.VALUE:
            argument.raw = launch.content(part)
        elif part.kind == Kind.LOCAL:
            (argument.local_bytes,) = launch.words(part, 1)
        elif part.kind == Kind.BEFORE:
            file = inputs.stored(launch.pieces(part))
            alias = part.place % 2**31 + 1
            argument.buffer.CopyFrom(Buffer(bytes=part.size, file=file, alias=alias))
        elif part.kind in (Kind.ALIAS, Kind.AFTER):
            first = found.get(launch.words(part, 1)[0] if part.kind == Kind.ALIAS else part.place)
            if not (first and first.HasField("buffer")):
                raise CardprofError("the saved launch is damaged; record it again")
            if part.kind == Kind.AFTER:
                after = inputs.stored(launch.pieces(part))
                for each in found.values():
                    if each.buffer.alias == first.buffer.alias:
                        each.buffer.after = after
                continue
            argument.buffer.CopyFrom(first.buffer)
        else:
            continue
        found[part.place] = argument
    return list(found.values())

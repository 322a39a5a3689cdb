"""Describes the card's Linux: where its image and modules lie, their build ids, and kallsyms."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from cardprof.agent.sources.source import SessionContext, Source
from cardprof.common.chunks import PART_BYTES
from cardprof.common.elf_identity import build_id_in_notes
from cardprof.common.perf_abi import Flag
from cardprof.proto.raw_pb2 import Mapping, Record

_BOUNDS = (b"_text", b"_stext", b"_etext")


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


class LinuxImage(Source):
    @classmethod
    def is_wanted(cls, context: SessionContext) -> bool:
        sampled = context.events.sampled_choices
        return any(not choice.attributes.flags & Flag.EXCLUDE_KERNEL for choice in sampled)

    def __init__(self, context: SessionContext) -> None:
        super().__init__(context)
        self._journal = context.journal
        self._bounds: dict[bytes, int] = {}
        self._modules: set[tuple[bytes, int, int]] = set()  # Each one's name, start and size.
        self._add_image()

    def _add_image(self) -> None:
        self._journal.add_file("kallsyms", self._kallsyms())
        identity = build_id_in_notes(_read("/sys/kernel/notes"))
        image = Mapping(kind=Mapping.LINUX, path=b"vmlinux", identity=identity, anchor="_stext")
        if start := self._bounds.get(b"_stext"):  # arm64 lists no _text.
            image.anchor_address = start
            image.start = self._bounds.get(b"_text", start)
            image.size = self._bounds.get(b"_etext", start) - image.start
        else:
            image.start, image.size = 1 << 63, (1 << 63) - 1
            image.problem = "the card hides its kallsyms addresses from the agent"
        self._journal.add(Record(mapping=image))
        self._add_modules(self._loaded_modules())

    def stop(self, end_ns: int) -> None:
        """Adds the modules that were loaded during the session."""
        if new := self._loaded_modules() - self._modules:
            self._journal.add_file("kallsyms", self._kallsyms())
            self._add_modules(new)

    def _kallsyms(self) -> Iterator[bytes]:
        """Yields kallsyms in parts, and notes the image's bounds. Hidden addresses yield none."""
        try:
            with open("/proc/kallsyms", "rb") as file:
                while part := file.read(PART_BYTES) + file.readline():
                    if re.match(rb"(0+ .*\n)*\Z", part):
                        return
                    for name in _BOUNDS:
                        if (end := part.find(b" %s\n" % name)) >= 0:
                            line = part[part.rfind(b"\n", 0, end) + 1 : end]
                            self._bounds[name] = int(line.split()[0], 16)
                    yield part
        except OSError:
            return
        # On arm64 a module calls Linux through stubs, which would get its last function's name.
        for name, _, _ in self._loaded_modules():
            if start := int(_read(f"/sys/module/{name.decode()}/sections/.plt") or b"0", 16):
                yield b"%016x t %s@plt\t[%s]\n" % (start, name, name)

    @staticmethod
    def _loaded_modules() -> set[tuple[bytes, int, int]]:
        rows = (line.split() for line in _read("/proc/modules").splitlines())
        return {(row[0], int(row[5], 16), int(row[1])) for row in rows if int(row[5], 16)}

    def _add_modules(self, modules: set[tuple[bytes, int, int]]) -> None:
        self._modules |= modules
        starts = sorted(start for _, start, _ in self._modules)
        next_starts = dict(itertools.pairwise(starts))
        for name, start, size in sorted(modules, key=lambda module: module[1]):
            notes = _read(f"/sys/module/{name.decode()}/notes/.note.gnu.build-id")
            mapping = Mapping(kind=Mapping.LINUX_MODULE, path=name + b".ko", start=start)
            # The size includes data, which since Linux 6.4 lies elsewhere.
            mapping.size = min(size, next_starts.get(start, start + size) - start)
            mapping.identity = build_id_in_notes(notes)
            self._journal.add(Record(mapping=mapping))

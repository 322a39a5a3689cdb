"""Gives each file that a recording mapped one module, however many processes mapped it."""

from cardprof.common.perf_abi import DELETED
from cardprof.proto.raw_pb2 import Mapping
from cardprof.results.decode.intervals import END_OF_MEMORY
from cardprof.symbols.model import Kind, Module

LINUX_KINDS = {Mapping.LINUX: Kind.LINUX, Mapping.LINUX_MODULE: Kind.LINUX_MODULE}
_MAX_MAPPED = 64  # Whole segments come first. The rest are from mprotect, and tell nothing.


class MappedFiles:
    def __init__(self) -> None:
        self._modules: dict[tuple[int, str, bytes, int], Module] = {}

    @property
    def made_at_run_time(self) -> list[Module]:
        """The files that the program compiled, sampled or not: a kernel may run too briefly."""
        return [module for module in self._modules.values() if module.is_dynamic]

    def module(self, mapping: Mapping) -> Module:
        """Returns the mapped file's module, and adds to it what this mapping tells of the file."""
        kind, path = mapping.kind, mapping.path.removesuffix(DELETED)
        # Offsets in Linux count from where it was loaded, so each place is a module of its own.
        key = (kind, mapping.identity, path, mapping.start if kind in LINUX_KINDS else 0)
        if key not in self._modules:
            self._modules[key] = Module(
                LINUX_KINDS.get(kind, Kind.FILE),
                path=path,
                identity=mapping.identity,
                is_dynamic=kind == Mapping.DYNAMIC_FILE,
                problem=mapping.problem,
                start=mapping.start,
                size=min(mapping.size, END_OF_MEMORY - 1 - mapping.start),
                anchor=mapping.anchor,
                anchor_address=mapping.anchor_address,
            )
        module = self._modules[key]
        if module.kind == Kind.FILE and len(module.mapped) < _MAX_MAPPED:
            module.mapped.add((mapping.file_offset, mapping.size))
        if mapping.file_size:  # The agent has caught the file, if only at a later mapping.
            module.file_size, module.problem = mapping.file_size, mapping.problem
        return module

"""Parses the side band: perf's records of mappings, forks, execs, exits and changes of name.

They come from a live ring or from a perf.data file.
"""

import re
import struct
from dataclasses import dataclass

from cardprof.common.perf_abi import RecordType
from cardprof.common.perf_records import RECORD_HEAD
from cardprof.common.runtimes import SHIM_LOGS
from cardprof.proto.raw_pb2 import Mapping, Task

_MISC_EXEC = _MISC_DATA_MAPPING = 1 << 13
_MISC_BUILD_ID = 1 << 14
_PROT_EXEC = 4
_TASK_KINDS = {int(RecordType.FORK): Task.FORK, int(RecordType.EXIT): Task.EXIT}
_NO_FILE = re.compile(rb"//anon|\[(?!vdso\])|/dev/|/anon_hugepage|/SYSV|$")
# PoCL compiles one library for each work-group size, into a folder named after that size.
_MADE_AT_RUN_TIME = re.compile(rb"^/memfd:|/\d+-\d+-\d+(-[a-z0-9]+)*/[^/]+\.so( \(deleted\))?$")
JITDUMP_PATH = re.compile(rb"/jit-\d+\.dump( \(deleted\))?$")


@dataclass
class Mapped:
    """A mapping, and the inode that Linux gave if it gave no build id."""

    mapping: Mapping
    inode: int = 0


def kind_of_path(path: bytes) -> Mapping.Kind.ValueType:
    """Returns what kind of code a mapping holds, going by the path that Linux gave it."""
    if _NO_FILE.match(path) or JITDUMP_PATH.search(path) or path.startswith(SHIM_LOGS):
        return Mapping.MEMORY
    return Mapping.DYNAMIC_FILE if _MADE_AT_RUN_TIME.search(path) else Mapping.FILE


def parse(record: bytes, time_ns: int) -> Mapped | Task | None:
    """Returns the mapping or the task change that a record reports, or None for other records.

    Raises struct.error if the record is too short.
    """
    kind, misc, _ = RECORD_HEAD.unpack_from(record)
    if kind in (RecordType.MMAP, RecordType.MMAP2):
        return _mapped(record, kind, misc, time_ns)
    if kind == RecordType.COMM:
        pid, tid = struct.unpack_from("<II", record, 8)
        change = Task.EXEC if misc & _MISC_EXEC else Task.NAME
        return Task(kind=change, time_ns=time_ns, pid=pid, tid=tid, name=_string(record, 16))
    if kind in _TASK_KINDS:
        pid, parent_pid, tid, parent_tid = struct.unpack_from("<IIII", record, 8)
        return Task(
            kind=_TASK_KINDS[kind],
            time_ns=time_ns,
            pid=pid,
            tid=tid,
            parent_pid=parent_pid,
            parent_tid=parent_tid,
        )
    return None


def _mapped(record: bytes, kind: int, misc: int, time_ns: int) -> Mapped | None:
    """Parses an MMAP or MMAP2 record. Returns None if the memory is not executable."""
    pid, _, start, size, offset = struct.unpack_from("<IIQQQ", record, 8)
    identity, inode = "", 0
    if kind == RecordType.MMAP:
        if misc & _MISC_DATA_MAPPING:
            return None
        path = _string(record, 40)
    else:
        inode, _, protection = struct.unpack_from("<QQI", record, 48)
        if not protection & _PROT_EXEC and misc & _MISC_DATA_MAPPING:
            return None
        if misc & _MISC_BUILD_ID:
            identity, inode = record[44 : 44 + min(record[40], 20)].hex(), 0
        path = _string(record, 72)
    mapping = Mapping(
        kind=kind_of_path(path),
        time_ns=time_ns,
        pid=pid,
        start=start,
        size=size,
        file_offset=offset,
        path=path,
        identity=identity,
    )
    return Mapped(mapping, inode)


def _string(record: bytes, offset: int) -> bytes:
    return record[offset:].partition(b"\0")[0]

"""Writes perf.data files by hand, for what no machine here can record."""

import re
import struct

from cardprof.common.perf_abi import Attributes, EventType, Flag, RecordType, Sample
from cardprof.common.perf_records import RECORD_HEAD
from support import needs
from support.binaries import build_id, tool

KERNEL, USER, USER_DEFERRED = (2**64 - n for n in (128, 512, 640))
IN_LINUX, IN_USER = 1, 2
LINUX_ADDRESS = 0xFFFFFFFF81000100
DEFER_CALLCHAIN = 1 << 38
PID = 4242
_BASE = 0x55550000
_FIELDS = Sample.IP | Sample.TID | Sample.TIME | Sample.CALLCHAIN | Sample.PERIOD
_BRANCH_STACK, _USER_CALLS_WITH_INDEX = 1 << 11, 1 | 1 << 11 | 1 << 17
_ARCHITECTURE, _CPU_CAPABILITIES = 6, 28


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def _padded(text):
    return text + bytes(8 - len(text) % 8)


def _string(text):
    return struct.pack("<I", len(_padded(text))) + _padded(text)


class PerfData:
    """A recording of one event in one process, which runs `program`."""

    def __init__(self, program, flags=0, branch_depth=0):
        needs.machine("x86_64")
        self._code = tool("objdump", "-d", "--no-show-raw-insn", program)
        self.records, self._time_ns, self._branch_depth = [], 10**9, branch_depth
        self._attributes = Attributes(
            type=EventType.HARDWARE,
            size=112,
            period_or_frequency=1000,
            sample_type=_FIELDS,
            flags=Flag.SAMPLE_ID_ALL | Flag.MMAP2 | flags,
        )
        if branch_depth:
            self._attributes.sample_type |= _BRANCH_STACK
            self._attributes.branch_sample_type = _USER_CALLS_WITH_INDEX
        symbols = (line.split() for line in tool("nm", "--defined-only", program).splitlines())
        self._starts = {name: _BASE + int(address, 16) for address, _, name in symbols}
        task = struct.pack("<II", PID, PID)
        self.add(RecordType.COMM, task + _padded(program.name.encode()))
        identity = struct.pack("<B3x20sII", 20, bytes.fromhex(build_id(program)), 5, 2)
        mapping = task + words(_BASE, program.stat().st_size, 0) + identity
        self.add(RecordType.MMAP2, mapping + _padded(bytes(program)), IN_USER | 1 << 14)

    def inside(self, *functions):
        """An address in each of these functions."""
        return [self._starts[function] + 4 for function in functions]

    def call(self, caller, callee):
        """The branch record of a call: where it is, and where it goes."""
        code = self._code.partition(f"<{caller}>:")[2]
        address = re.search(rf"(\w+):\s+call +\w+ <{callee}>", code)[1]
        return _BASE + int(address, 16), self._starts[callee]

    def return_to(self, caller, callee):
        return self.call(caller, callee)[0] + 5

    def add(self, kind, body, misc=IN_USER, tid=PID):
        """Adds a record that is not a sample."""
        self._add(kind, misc, body + words(tid << 32 | PID, self._time_ns))

    def add_deferred(self, cookie, addresses, tid=PID):
        self.add(22, words(cookie, len(addresses), *addresses), tid=tid)

    def add_sample(self, ip, chain, calls=(), tid=PID):
        """`calls` are the branch records, each with where it came from and went to."""
        body = words(ip, tid << 32 | PID, self._time_ns, 1000, len(chain), *chain)
        if self._branch_depth:
            body += words(len(calls), 0, *(word for call in calls for word in (*call, 0)))
        self._add(RecordType.SAMPLE, IN_LINUX if ip >> 63 else IN_USER, body)

    def _add(self, kind, misc, body):
        self.records.append(RECORD_HEAD.pack(kind, misc, 8 + len(body)) + body)
        self._time_ns += 1000

    def write(self, path):
        data, event = b"".join(self.records), bytes(self._attributes) + words(0, 0)
        start, sections = 104 + len(event), {_ARCHITECTURE: _string(b"x86_64")}
        if self._branch_depth:
            pair = _string(b"branches") + _string(b"%d" % self._branch_depth)
            sections[_CPU_CAPABILITIES] = struct.pack("<I", 1) + pair
        features, table = sum(1 << number for number in sections), b""
        at = start + len(data) + 16 * len(sections)
        for section in sections.values():
            table += words(at, len(section))
            at += len(section)
        head = words(104, len(event), 104, len(event), start, len(data), 0, 0, features, 0, 0, 0)
        path.write_bytes(b"PERFILE2" + head + event + data + table + b"".join(sections.values()))
        return path

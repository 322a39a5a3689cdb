"""The filter stops at a record that cannot be true, and the host counts that as damage."""

import ctypes
import mmap
import os
import struct
from contextlib import closing

import pytest

from cardprof.agent.perf.filter import Filter
from cardprof.common.perf_abi import Attributes, RecordType, Sample
from cardprof.common.perf_records import RECORD_HEAD
from cardprof.proto.raw_pb2 import Event, Header
from cardprof.results.decode.decoder import Decoder
from cardprof.results.folder import FORMAT, Manifest, ResultFolder
from cardprof.results.process_history import ProcessHistory
from cardprof.results.result import search_of
from cardprof.symbols.unwind.unwinder import Unwinder
from support.perf_data import words

FIELDS = Sample.IDENTIFIER | Sample.IP | Sample.TID | Sample.TIME | Sample.CALLCHAIN
HEAD, TAIL, DATA_OFFSET = 1024, 1032, 1040  # In a ring's first page.
DATA_BYTES = 4096


def record(kind, body, size=None):
    return RECORD_HEAD.pack(kind, 0, 8 + len(body) if size is None else size) + body


def throttle(time_ns):
    return record(RecordType.THROTTLE, words(time_ns, 7, 7))


class WrittenRing:
    """A ring as Linux lays it out, which the test fills."""

    def __init__(self):
        self.memory = mmap.mmap(-1, mmap.PAGESIZE + DATA_BYTES)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.descriptor, self.head = os.eventfd(0), 0
        struct.pack_into("QQ", self.memory, DATA_OFFSET, mmap.PAGESIZE, DATA_BYTES)

    def add(self, data):
        start = mmap.PAGESIZE + self.head
        self.memory[start : start + len(data)] = data
        self.head += len(data)
        ctypes.c_uint64.from_address(self.address + HEAD).value = self.head

    def close(self):
        os.close(self.descriptor)
        self.memory.close()


@pytest.mark.parametrize(
    "unsound",
    [
        pytest.param(record(RecordType.THROTTLE, b"", size=0), id="no size"),
        pytest.param(record(RecordType.THROTTLE, b"", size=2048), id="beyond the data"),
        pytest.param(record(RecordType.SAMPLE, words(7, 1)), id="ends before its chain"),
        pytest.param(record(RecordType.SAMPLE, words(7, 1, 2, 3, 2**61)), id="endless chain"),
    ],
)
def test_an_unsound_record_ends_the_round_and_is_counted(unsound, tmp_path):
    with closing(WrittenRing()) as ring, closing(Filter([ring], [], FIELDS)) as filter_:
        ring.add(throttle(1) + unsound + throttle(2))
        kept = bytes(filter_.take(is_last=True).data)
        assert kept == throttle(1) + record(RecordType.SAMPLE, b"")
        assert struct.unpack_from("Q", ring.memory, TAIL) == (ring.head,)
        ring.add(throttle(3))
        assert bytes(filter_.take(is_last=True).data) == throttle(3)

    search = search_of(ResultFolder(tmp_path, Manifest(FORMAT, "session", [])), 0, tmp_path)
    event = Event(attributes=bytes(Attributes(sample_type=FIELDS)), ids=[7])
    with closing(Decoder(ProcessHistory(), Unwinder(search))) as decoder:
        decoder.start(Header(events=[event]))
        decoder.scan(kept)
        assert (decoder.tally.malformed, decoder.tally.throttles) == (1, 1)

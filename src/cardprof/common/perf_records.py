"""Walks a ring's bytes record by record. This is too slow to do for every sample of a session."""

import struct
from collections.abc import Iterable, Iterator

from cardprof.common.perf_abi import RecordType
from cardprof.proto.raw_pb2 import Event

RECORD_HEAD = struct.Struct("<IHH")  # type, misc, size


def records_in(data: bytes | memoryview) -> Iterator[bytes]:
    """Yields each record, with its header."""
    at = 0
    while at + RECORD_HEAD.size <= len(data) and (size := RECORD_HEAD.unpack_from(data, at)[2]):
        yield bytes(data[at : at + size])
        at += size


def count_samples(data: bytes | memoryview, events: Iterable[Event], counts: list[int]) -> None:
    """Adds the number of each event's samples to its entry in `counts`.

    Where there are several events, each sample must start with its event's id.
    """
    index_of = {event_id: index for index, event in enumerate(events) for event_id in event.ids}
    for record in records_in(data):
        if int.from_bytes(record[:4], "little") == RecordType.SAMPLE:
            counts[index_of.get(int.from_bytes(record[8:16], "little"), 0)] += 1

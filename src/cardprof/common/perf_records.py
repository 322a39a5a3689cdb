"""Walks a ring's bytes record by record. Too slow for every sample, so only for the rare cases."""

import struct
from collections.abc import Iterable, Iterator

from cardprof.common.perf_abi import RecordType
from cardprof.proto.raw_pb2 import Event

RECORD_HEAD = struct.Struct("<IHH")  # type, misc, size


def records_in(data: bytes | memoryview) -> Iterator[bytes]:
    at = 0
    while at + RECORD_HEAD.size <= len(data) and (size := RECORD_HEAD.unpack_from(data, at)[2]):
        yield bytes(data[at : at + size])
        at += size


def count_samples(data: bytes | memoryview, events: Iterable[Event], counts: list[int]) -> None:
    """Adds to each event's count. With several events, a sample starts with its event's id."""
    index_of = {event_id: index for index, event in enumerate(events) for event_id in event.ids}
    for record in records_in(data):
        if int.from_bytes(record[:4], "little") == RecordType.SAMPLE:
            counts[index_of.get(int.from_bytes(record[8:16], "little"), 0)] += 1
